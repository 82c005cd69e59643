"""The one path that `lock`, `download` and `install` share: inputs become a request, and that a plan."""
