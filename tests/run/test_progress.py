"""What reaches standard error while rlx works."""

import logging
import os
import subprocess
import sys
import types

from rlx.run import progress


def test_a_pipe_gets_a_line_now_and_then_and_a_terminal_a_bar(caplog, capsys, monkeypatch):
    monkeypatch.setattr(progress.logger, "propagate", True)
    caplog.set_level(logging.INFO, "rlx")
    clock = types.SimpleNamespace(monotonic=iter(range(0, 1000, 10)).__next__)
    monkeypatch.setattr(progress, "time", clock)

    def count(**options):
        caplog.clear()
        with progress.showing(8, "step", done=2, **options) as advance:
            for _ in range(6):
                advance(1, {"loss": 0.25})
        return caplog.messages

    lines = [f"Step {n} of 8 in {t}, loss 0.25" for n, t in ((3, "00:10"), (6, "00:40"))]
    assert count() == [*lines, "Step 8 of 8 in 01:00, loss 0.25"]
    assert [line[:6] for line in count(minor=True)] == ["Step 5", "Step 8"]
    assert "\r" not in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert not count() and "8/8" in capsys.readouterr().err


def test_a_script_is_not_told_that_pytorch_is_missing():
    def said(imports):
        script = f"import sys; sys.modules['torch'] = None; import {imports}"
        variables = {k: v for k, v in os.environ.items() if not k.startswith("TRANSFORMERS_")}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=variables, capture_output=True, check=True).stderr

    assert b"PyTorch" in said("transformers")
    assert b"PyTorch" not in said("rlx, transformers")
