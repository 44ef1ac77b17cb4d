"""Writing files so that a failure leaves no broken file, and nobody else's is lost."""

from pathlib import Path
from tempfile import TemporaryDirectory

from e2e_lib.course import CourseError

# Lists the files of a built site, so that the next build can tell them from a reader's own.
_LIST = ".e2e-files"


def write_whole(path: Path, content: str | bytes) -> None:
    """Write `path` completely or, if the disk is full or the user interrupts, not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        partial = Path(folder, path.name)
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)


def _files(folder: Path) -> set[str]:
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def require_ours(site: Path, title: str) -> None:
    """Refuse a folder that holds anything but a build of the book called `title`."""
    if not site.exists() or (site / _LIST).exists() or not any(site.iterdir()):
        return
    front = site / "book/index.html"
    if not front.is_file() or title.encode() not in front.read_bytes():
        raise CourseError(
            f"{site} holds files that are not this book's, and was left as it is. "
            "Move it, or build elsewhere with --output."
        )


def publish(built: Path, site: Path) -> None:
    """Move the files of `built` into `site`, and delete only what an earlier build put there."""
    new, listing = _files(built), site / _LIST
    old = set(listing.read_text("utf-8").splitlines()) if listing.exists() else set()
    write_whole(listing, "\n".join(sorted(old | new)))  # true even if we are interrupted
    for name in new:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (built / name).replace(site / name)
    for name in (old - new) & _files(site):
        (site / name).unlink()
    write_whole(listing, "\n".join(sorted(new)))
