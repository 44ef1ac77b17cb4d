"""The `e2e` command. Each action imports what it needs, so that `--help` is instant."""

import argparse
import io
import sys
from pathlib import Path

from e2e_lib.course import CourseError


def _book(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.site.build import build

    pages = build(arguments.output.resolve(), preview=arguments.pages)
    if not arguments.pages:
        print("To run code on its pages, serve it: `make serve`, or `e2e serve`.")
    for page in pages:
        print(f"The book is at {page.as_uri()}")
    return True


def _pdf(arguments: argparse.Namespace) -> bool:
    try:
        from e2e_lib.course.site.pdf import write_pdf
    except ModuleNotFoundError as error:
        raise CourseError(f'the PDF needs {error.name}: pip install ".[pdf]"') from None
    site, target = arguments.output.resolve() / "html", arguments.output.resolve() / "book.pdf"
    if not site.is_dir():
        raise CourseError(f"there is no site in {site}: run `e2e book` first")
    write_pdf(site, target)
    print(f"The PDF is at {target.as_uri()}")
    return True


def _refresh(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.site import runner, sources, verify

    pages = arguments.pages or sources.notebook_names()
    runs = runner.run_notebooks(pages, arguments.output / "runs")
    changes = [change for page, run in runs.items() for change in verify.refresh(page, run)]
    print("\n".join(changes) or "No stored number changed.")
    if problems := list(verify.problems(runs, whole_book=not arguments.pages)):
        raise CourseError("A refresh cannot mend these:\n" + "\n".join(problems))
    return True


def _init(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.site.folder import write_course

    print(write_course(arguments.folder))
    return True


def _serve(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.site.serve import open_server

    with open_server(arguments.output.resolve() / "html", arguments.port) as server:
        print(f"The book is at http://127.0.0.1:{server.server_port}/ until Ctrl-C.", flush=True)
        server.serve_forever()
    return True


def _mark(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.marking import mark

    table = arguments.output or arguments.folder / "marks.csv"
    mark(arguments.folder, table, arguments.time_limit)
    print(f"The table is at {table}")
    return True


def _reproduce(arguments: argparse.Namespace) -> bool:
    from e2e_lib.course.reproduce import reproduce

    return reproduce()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="e2e", description="From Forecasts to Portfolios.")
    commands = parser.add_subparsers(required=True, title="commands")
    building = argparse.ArgumentParser(add_help=False)
    building.add_argument(
        "--output", type=Path, default=Path("_build"), help="where to build (default: _build)"
    )

    reproduce = commands.add_parser("reproduce", help="set the Quant Book's table beside ours")
    reproduce.set_defaults(action=_reproduce)

    init = commands.add_parser("init", help="write the course as .ipynb files; never overwrites")
    init.add_argument("folder", type=Path, metavar="DIR")
    init.set_defaults(action=_init)

    book = commands.add_parser("book", parents=[building], help="run, check and build the book")
    book.set_defaults(action=_book, pages=[])

    pdf = commands.add_parser("pdf", parents=[building], help="print the built book as one PDF")
    pdf.set_defaults(action=_pdf)

    preview = commands.add_parser("preview", parents=[building], help="build only these pages")
    preview.add_argument("pages", nargs="+", metavar="PAGE", help="such as bayes or own_data")
    preview.set_defaults(action=_book)

    refresh = commands.add_parser(
        "refresh", parents=[building], help="store the book's own numbers again, showing changes"
    )
    refresh.add_argument("pages", nargs="*", metavar="NOTEBOOK", help="default: all of them")
    refresh.set_defaults(action=_refresh)

    serve = commands.add_parser("serve", parents=[building], help="serve the built book locally")
    # Fixed, because a browser keeps a reader's answers by address.
    serve.add_argument("--port", type=int, default=8322, help="default: %(default)s")
    serve.set_defaults(action=_serve)

    mark = commands.add_parser("mark", help="run handed-in notebooks, and tabulate their verdicts")
    mark.add_argument("folder", type=Path, metavar="DIR")
    mark.add_argument("--output", type=Path, metavar="FILE", help="default: DIR/marks.csv")
    mark.add_argument(
        "--time-limit",
        type=float,
        default=600,
        metavar="SECONDS",
        help="for each notebook (default: 600)",
    )
    mark.set_defaults(action=_mark)
    return parser


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every terminal has ± or ★
    arguments = _parser().parse_args(argv)
    try:
        return 0 if arguments.action(arguments) else 1
    except (CourseError, OSError) as error:
        print(f"e2e: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
