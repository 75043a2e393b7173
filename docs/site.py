"""A MkDocs hook: lay the site out as the repository is, so that the same links work in both."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
_LINK = re.compile(r"\]\(([^)#:]+)[#)]")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Keep the theme's files, and add every page with the files that it links to."""
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "benchmarks/README.md"]
    linked = {
        (page.parent / link).resolve() for page in pages for link in _LINK.findall(page.read_text("utf-8"))
    }
    ours = sorted(path.relative_to(ROOT).as_posix() for path in {*pages, *linked} if path.is_file())
    theme = [file for file in files if file.src_dir != config.docs_dir]
    return Files(
        [*theme, *(File(path, str(ROOT), config.site_dir, config.use_directory_urls) for path in ours)]
    )
