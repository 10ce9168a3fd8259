"""``partwise index`` and ``partwise search``"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from partwise.cli import params
from partwise.cli.claims import claim, claim_model
from partwise.cli.console import counted, progress_bars, say
from partwise.core.errors import require
from partwise.core.ownership import guard


def index(
    folder: Annotated[Path, Argument(metavar="DIR", help="Pictures, to any depth.")],
    output: Annotated[Path, Option("--output", "-o", metavar="INDEX", help="The index to write.")],
    network: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="A folder with the network's weights. Default: fetch them once."
        ),
    ] = None,
    jobs: params.Jobs = None,
) -> None:
    """Index a folder of pictures for search by example."""
    from partwise.classify.index import ImageIndex
    from partwise.encode.pooled_network import PooledNetwork
    from partwise.io.folders import list_pictures

    params.require_folder(folder, "index")
    paths = list_pictures(folder)
    guard().reads(paths)
    claim_model(output, is_index=True)
    encoder = PooledNetwork(network=network) if network else None
    with progress_bars():
        built = ImageIndex.build(paths, encoder=encoder, jobs=jobs)
    built.save(output)
    say(f"Indexed {counted(len(built.paths), 'picture')} and wrote {output}.")


def search(
    index: Annotated[Path, Argument(metavar="INDEX", help="A file from `partwise index`.")],
    image: Annotated[Path, Argument(metavar="IMAGE", help="The example.")],
    output: params.JsonOutput = None,
    top: Annotated[int, Option(min=1, metavar="N", help="The number of results.")] = 10,
    verify: Annotated[
        bool, Option("--verify", help="Look for this very object, by matched keypoints.")
    ] = False,
    sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Draw a contact sheet of the results.")
    ] = None,
    jobs: params.Jobs = None,
) -> None:
    """List the indexed pictures that are most like an example."""
    from partwise.io.models import load_for
    from partwise.plot.annotate import JPEG_SUFFIXES, contact_sheet, save_picture

    pictures = load_for(index, "search")
    require(
        not sheet or sheet.suffix.lower() in ("", ".png", *JPEG_SUFFIXES),
        f"{sheet}: a contact sheet's name must end in .png or .jpg.",
    )
    guard().reads([index, image, *map(Path, pictures.paths)])
    claim(output, sheet)
    with progress_bars():
        hits = pictures.search(image, count=top, verify=verify, jobs=jobs)
    rows = [
        {"file_name": hit.path, "score": round(hit.score, 5)}
        | ({"inliers": hit.inliers} if verify else {})
        for hit in hits
    ]
    params.write_rows(rows, output)
    if sheet:
        captions = [f"{hit.inliers} matches" if verify else f"{hit.score:.2f}" for hit in hits]
        tiles = [
            (hit.path, f"{caption}  {Path(hit.path).name}")
            for hit, caption in zip(hits, captions, strict=True)
        ]
        save_picture(contact_sheet([(image, "query"), *tiles]), sheet)
