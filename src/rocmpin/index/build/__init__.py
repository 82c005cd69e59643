"""Building from source: sdists, source trees and VCS checkouts. pip runs every build."""
