"""MkDocs hooks that bring the README into the site, with whatever else outside docs/ is linked to.

The pages are written to be read in the repository, where such links work as they stand.
"""

import os
import pathlib
import re

from mkdocs.structure.files import File

ROOT = pathlib.Path(__file__).resolve().parent.parent
DOCS, README = ROOT / "docs", ROOT / "README.md"
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def place(path):
    """Where a file or a folder of the repository is in the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    if path == README:
        return "index.md"
    suffix = "" if path.suffix == ".md" else ".md"
    return f"repository/{path.relative_to(ROOT).as_posix()}{suffix}"


def markdown(path):
    """A folder as a list of its files, and code as a listing."""
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        names = sorted(file.name for file in path.iterdir() if file.is_file())
        return title + "".join(f"- [{name}]({name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"{title}````{path.suffix[1:]}\n{text}\n````\n"


def relinked(path, found):
    """A page with the site's links. What they lead to outside docs/ is added to `found`."""
    folder = path if path.is_dir() else path.parent

    def relink(link):
        target = (folder / link[0]).resolve()
        if not target.exists():
            return link[0]  # for MkDocs to report
        if not target.is_relative_to(DOCS) and target not in found:
            found.append(target)
        return os.path.relpath(place(target), os.path.dirname(place(path)) or ".")

    is_code = path.is_file() and path.suffix != ".md"
    return markdown(path) if is_code else LINK.sub(relink, markdown(path))


def on_files(files, config):
    outside = [README]
    for file in files.documentation_pages():
        file.content_string = relinked(DOCS / file.src_uri, outside)
    for path in outside:  # which grows as they are read
        files.append(File.generated(config, place(path), content=relinked(path, outside)))
