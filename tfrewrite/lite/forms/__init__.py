"""Other forms of an operator, for a runtime that lacks it. In the graph the converter would undo most of them."""

# Forms for one operator are tried in this order.
from tfrewrite.lite.forms import accelerator, basic, older, ranks  # noqa: F401
from tfrewrite.lite.forms.basic import narrow_arg_reductions
from tfrewrite.lite.forms.registry import Lacks, form_of, replace_lacking

__all__ = ["Lacks", "form_of", "narrow_arg_reductions", "replace_lacking"]
