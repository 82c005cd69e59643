"""Why a rule fired or a request was refused, as typed values, each with its wording.

The rules and the resolver decide which reason holds and never put it into words. A finding keeps its reason,
so that code which acts on one looks at its type and its fields. `subject` is the package or packages at fault.
The reasons are named tuples because a frozen dataclass takes several times as long to define, at every start.
"""
