"""A MkDocs hook that turns each list of names in the API reference into their docstrings."""

import re


def on_page_markdown(markdown: str, **_: object) -> str:
    def entries(names: re.Match[str]) -> str:
        return "\n\n".join(f"::: bayesbandits.{name}" for name in re.findall(r"\w+", names[1]))

    return re.sub(r"^Names: (.*?)(?=\n\n|\Z)", entries, markdown, flags=re.M | re.S)
