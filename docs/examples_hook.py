"""Puts the example notebooks, workflows and scripts into the site, so that links to them work
there as on GitHub.
"""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> None:
    for path in [*ROOT.glob("notebooks/*"), *ROOT.glob("workflows/*"), *ROOT.glob("examples/*")]:
        if path.is_file():
            files.append(
                File(
                    path.relative_to(ROOT).as_posix(),
                    str(ROOT),
                    config.site_dir,
                    use_directory_urls=False,
                )
            )


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../", "](")
