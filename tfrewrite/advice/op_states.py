"""What becomes of each TensorFlow op on its way to TFLite builtins, and why some have no way there."""

from __future__ import annotations

import re

from tfrewrite.ir import traits
from tfrewrite.passes.legacy import array_rules
from tfrewrite.passes.lists import rules as list_rules
from tfrewrite.passes.repairs import builtin_table
from tfrewrite.passes.repairs.rules import BUILTIN_RULES
from tfrewrite.support import tf_private

_RULED = BUILTIN_RULES.ops
_ARRAY_OP = rf"TensorArray({'|'.join(array_rules.RULES)}|Close|)(V[23])?"
# Passes replace these: control flow is raised, lists are lowered, and a table's contents go into its lookups.
_LOWERED = (
    rf"{'|'.join(traits.TF1_FORWARDING)}|LoopCond|Case|{_ARRAY_OP}|RaggedTensor(To|From)Variant"
    r"|HashTable(V2)?|InitializeTable(FromTextFile)?(V2)?|LookupTableImport(V2)?"
)

# The first pattern that matches a whole name counts. Each reason follows a colon in the report.
REASONS = {
    r".*Dataset.*|.*Iterator.*": "it belongs to a tf.data pipeline, which is the app's job on a device",
    r"(Decode|Encode).*(Jpeg|Png|Gif|Bmp|Image|Wav).*": "it decodes or encodes an image or audio file",
    r"(Parse|Serialize).*|Decode(Padded)?Raw|Fingerprint": "it turns bytes into tensors, or tensors into bytes",
    r"(Read|Write)File|Save.*|Restore.*|.*Checkpoints|Sharded.*|ImmutableConst|.*Summary": "it reads or writes files",
    r".*(String|Regex|Unicode|Base64|Join).*|Substr|SparseCross.*": "it computes on strings; builtins only move them",
    r".*Queue.*|Stack(Close|Pop|Push)?(V2)?|.*SessionHandle.*|.*SessionTensor": "it keeps values in a TF1 session",
    r"Send|Recv|RemoteCall": "it talks to another device or process",
    r"Abort|Timestamp|.*PyFunc.*": "it needs the process, the clock or Python",
    r"Mutable.*Table.*|LookupTable(Insert|Remove|Export).*|.*TensorMap.*": "it needs a table that changes at run time",
    r"(Sparse)?Apply.*|Assign(Add|Sub)?|Scatter(Nd)?(Add|Sub|Mul|Div|Max|Min|Update)|StridedSliceAssign|Variable(V2)?"
    r"|.*TemporaryVariable|IsVariableInitialized|Ref[A-Z].*|DebugGradientRefIdentity": (
        "it works on a TF1 reference variable; TFLite has only resource variables"
    ),
    r"VarIsInitializedOp|DestroyResourceOp": "TFLite cannot ask whether a variable exists, or destroy one",
    r"Quantize(d.*|V2|DownAndShrinkRange)|Requantiz.*": (
        "it carries its range in tensors at run time, where a builtin needs a fixed scale"
    ),
    r"TensorArrayGrad.*|SymbolicGradient|RaggedTensorToVariantGradient": "it builds a gradient while the model runs",
    r"ControlTrigger": "it waits for dead TF1 tensors, which While and If do not have",
    r".*Random(Gamma|Poisson).*|.*SampleDistortedBoundingBox.*": (
        "it samples by rejection, and no rule for that has been written"
    ),
}
_RETIRED = "TensorFlow has retired it, and a newer export of the model uses its successor"


_TOKENIZER = (
    r"TFText>.*|Sentencepiece\w+|\w*(Tokenize|Detokenize|Split)WithOffsets\w*|(CaseFold|Normalize)UTF8\w*|FindSourceOffsets"
    r"|Fast(Wordpiece|Bert)\w+|CoerceToStructurallyValidUTF8|SplitMergeTokenize\w*|TokenizerFromLogits|SentenceFragments\w*"
)


def is_tokenizer(op: str) -> bool:
    """Whether it is one of tensorflow-text's."""
    return bool(re.fullmatch(_TOKENIZER, op)) and not tf_private.op_def(op)


def is_repaired(op: str) -> bool:
    """Whether a rule or a pass gives it a builtin form, which it does not have as it is."""
    is_lowered = op in list_rules.LIST_OPS or re.fullmatch(_LOWERED, op)
    return bool(is_lowered or op in _RULED) and not builtin_table.converts(op)


def why_no_form(op: str) -> str | None:
    """None if it converts or is repaired, or if nothing is known of it."""
    if builtin_table.converts(op) or is_repaired(op):
        return None
    op_def = tf_private.op_def(op)
    found = next((reason for pattern, reason in REASONS.items() if op_def and re.fullmatch(pattern, op)), None)
    return found or (_RETIRED if op_def and op_def.HasField("deprecation") else None)
