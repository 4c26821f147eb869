import asyncio

import pytest

from toolcrib.search.embeddings import ModelError, fetch


class LoopWithoutSubprocesses(asyncio.SelectorEventLoop):
    """As the selector loop is on Windows."""

    async def subprocess_exec(self, *args, **options):
        raise NotImplementedError


@pytest.mark.slow
def test_a_model_is_prepared_on_a_loop_without_subprocesses(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    with (
        asyncio.Runner(loop_factory=LoopWithoutSubprocesses) as runner,
        pytest.raises(ModelError, match=r"has no tokenizer\.json"),
    ):
        runner.run(fetch(str(tmp_path)))
