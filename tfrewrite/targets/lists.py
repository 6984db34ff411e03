"""No list op remains. The check is a plain scan, for users who then run the converter themselves."""

from __future__ import annotations

from tfrewrite.passes.litert import WORKAROUND_PASSES
from tfrewrite.targets.common.target import Check, Target

TARGET = Target(name="The scan for lists", check=lambda subject, _: Check(subject.list_ops()), passes=WORKAROUND_PASSES)
