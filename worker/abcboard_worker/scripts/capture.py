"""Finds the analyses of a script, and those among them that depend on earlier results."""

import hashlib
import re
from collections import Counter
from pathlib import Path

from abcboard_core.problem import ModelSource
from abcboard_core.script import Analysis, ScriptCapture
from abcboard_worker.child_process import call_in_child
from abcboard_worker.models.code import ModelCode
from abcboard_worker.models.script.recorder import RunCall, ScriptRecorder
from abcboard_worker.scripts.translation import describe_analysis

_DEPENDENCE_REASON = "the results of an earlier analysis, which is therefore run first"


def capture_script(source: ModelSource, temporary_directory: Path) -> ScriptCapture:
    """Execute the script in a child process, and again with other placeholders if needed."""

    def record(variant: int) -> tuple[ScriptCapture, list[str]]:
        arguments = (source, temporary_directory, variant)
        return call_in_child("The script", _record_analyses, *arguments)

    capture, digests = record(0)
    other_digests = record(1)[1] if len(digests) > 1 else digests
    name_counts = Counter(analysis.name for analysis in capture.analyses)
    for index, analysis in enumerate(capture.analyses):
        if index and (digests[index] != dict(enumerate(other_digests)).get(index)):
            analysis.needs_earlier_results = True
            analysis.stock_reasons.append(_DEPENDENCE_REASON)
        if name_counts[analysis.name] > 1:
            analysis.name += f", analysis {index}"
    return capture


def _record_analyses(
    source: ModelSource, temporary_directory: Path, variant: int
) -> tuple[ScriptCapture, list[str]]:
    """Return the capture, and for each analysis a digest of everything that it was given."""
    analyses: list[Analysis] = []
    digests: list[str] = []
    code = ModelCode(source, temporary_directory)
    private_path = re.compile(rf"{re.escape(str(temporary_directory.resolve()))}[^']*")

    def on_call(call: RunCall) -> None:
        continued_count = None if call.new_arguments else call.abc.history.n_populations
        fingerprint = (
            code.get_fingerprint([call.list_objects(), continued_count]) if analyses else 0
        )
        digests.append(hashlib.sha256(private_path.sub("", repr(fingerprint)).encode()).hexdigest())
        analyses.append(describe_analysis(call, len(analyses)))

    recorder = ScriptRecorder(on_call=on_call, variant=variant)
    code.execute_script(recorder)
    warnings = [code.hide_directory(warning) for warning in recorder.warnings.values()]
    return ScriptCapture(analyses=analyses, warnings=warnings[:20]), digests
