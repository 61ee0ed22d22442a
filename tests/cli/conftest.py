import json

import pytest

from bayesbandits.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    """Give the command's JSON, or its error, for a text or a dict of texts by file name."""

    def answer(texts, *options, command="recommend"):
        texts = texts if isinstance(texts, dict) else {"log.csv": texts}
        for name, text in texts.items():
            (tmp_path / name).write_text(text, "utf-8")
        try:
            main([command, *(str(tmp_path / name) for name in texts), "--json", *options])
        except SystemExit:
            return capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return answer
