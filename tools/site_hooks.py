"""MkDocs hooks for the pages' links, which are written for the repository."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the changelog as a page, and the other files that pages link to as downloads."""
    changes = (ROOT / "CHANGELOG.md").read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, "changelog.md", content=changes))
    text = "".join(page.content_string for page in files.documentation_pages())
    for path in set(re.findall(r"\]\(\.\./([^)#]+)", text)) - {"CHANGELOG.md"}:
        if (ROOT / path).is_file():
            files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown: str, files: Files, **_: object) -> str:
    """A link whose text is a page's file name gets that page's title."""
    for page in files.documentation_pages():
        title = page.content_string.partition("\n")[0].lstrip("# ")
        markdown = markdown.replace(f"[{page.src_uri}](", f"[{title}](")
    return markdown.replace("](../CHANGELOG.md", "](changelog.md").replace("](../", "](")
