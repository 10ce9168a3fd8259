"""Files of many pictures, read one at a time: videos and TIFF stacks. And annotated video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from partwise.core.dataset import ImageLike, Sample
from partwise.core.errors import PartwiseError, PictureError, skip_picture
from partwise.core.files import PathLike, replacing
from partwise.imaging.decode import is_tiff
from partwise.imaging.headers import naming, within_limit
from partwise.imaging.tiff import count_pages, read_pages

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".ogv"}
    | {".ts", ".m2ts", ".m2t", ".m2v", ".vob", ".3gp", ".3g2", ".flv", ".asf", ".mxf", ".dv"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
_TICKS = 90_000  # a second, in a video that we write
_DECODING_TIMES_ONLY = ("avi", "asf")  # containers that store no presentation times
_LEAST_LENGTH = 0.9  # of the length that a file states; a shorter one was cut off


@dataclass(frozen=True)
class Frame:
    """A picture, and where it lies in its file. `Detector.detect` takes it as it is.

    Attributes
    ----------
    sample : Sample
        The picture, with its labels if it has any.
    source : Path or None
        The file.
    place : dict
        "frame" and "time" in seconds for a video, "page" for a stack, and else nothing.
    image : path or ndarray
        The sample's picture.
    number : int or None
        Of the frame or the page, from 0.

    Examples
    --------
    >>> (frame,) = pw.read_frames("photo.png")
    >>> frame.source.name, frame.number
    ('photo.png', None)
    """

    sample: Sample
    source: Path | None
    place: dict[str, Any] = field(default_factory=dict)

    @property
    def image(self) -> ImageLike:
        return self.sample.image

    @property
    def number(self) -> int | None:
        return self.place.get("frame", self.place.get("page"))


def is_video(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in VIDEO_SUFFIXES


def _pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise PartwiseError("Video needs PyAV: pip install 'partwise[video]'") from error
    return av


def read_frames(source: PathLike | Sample) -> Iterator[Frame]:
    """Read a video's frames, a TIFF stack's pages, or the one picture of any other file.

    If a file breaks off, it is named in a warning after the frames that could be read.

    Parameters
    ----------
    source : str, Path or Sample
        The file. A sample that is one picture keeps its labels.

    Yields
    ------
    Frame
        Each is decoded only when it is taken.

    Examples
    --------
    >>> import tifffile
    >>> tifffile.imwrite("stack.tif", np.zeros((2, 40, 60), np.uint8))
    >>> [frame.place for frame in pw.read_frames("stack.tif")]
    [{'page': 0}, {'page': 1}]
    """
    sample = source if isinstance(source, Sample) else Sample(source)
    path = sample.path
    try:
        if path and is_video(path):
            places = _video_frames(path)
        elif path and is_tiff(path) and count_pages(path) > 1:
            places = (({"page": number}, page) for number, page in enumerate(read_pages(path)))
        else:
            yield Frame(sample, path)
            return
        for place, pixels in places:
            yield Frame(Sample(pixels, name=sample.name), path, place)
    except PictureError as error:
        skip_picture(error)


def _video_frames(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    av = _pyav()
    number = 0
    try:
        # A file object, and no other protocol, so that a playlist cannot send us elsewhere.
        options = {"protocol_whitelist": "none"}
        with (
            path.open("rb") as file,
            av.open(file, container_options=options) as video,
        ):
            stream = video.streams.best("video") or video.streams.video[0]
            for time, frame in _timed(_decode_all(video, stream), video, stream):
                with naming(str(path)):
                    pixels = _as_shown(frame, stream)
                yield {"frame": number, "time": round(float(time), 4)}, pixels
                number += 1
        if not number:
            raise EOFError
    except FileNotFoundError as error:
        raise PictureError(f"{path}: no such video.") from error
    except (av.FFmpegError, OSError, IndexError) as error:
        cause = getattr(error, "strerror", None) or "it holds no video"
        raise PictureError(f"{path}: cannot be read from frame {number} on: {cause}.") from error
    except EOFError as error:
        raise PictureError(f"{path}: the video breaks off after {number} frames.") from error


def _decode_all(video: Any, stream: Any) -> Iterator[Any]:
    """A stream's frames, and then EOFError if the file ends long before it says it does."""
    stream.codec_context.thread_type = "AUTO"
    packets = end = 0
    for packet in video.demux():
        if packet.pts is not None or packet.dts is not None:
            ticks = (packet.pts or packet.dts or 0) + (packet.duration or 0)
            end = max(end, ticks * packet.time_base)
        if packet.stream.index == stream.index:
            packets += packet.size > 0
            yield from packet.decode()
    # Edit lists and dropped frames leave packets out, so the length in seconds must be short too.
    counted_short = packets < stream.frames or "matroska" in video.format.name
    length = (video.duration or 0) / _pyav().time_base
    if video.format.name == "avi":  # there, the duration is an estimate from the file's size
        length = stream.frames * stream.time_base
    if counted_short and end + 2 / (stream.guessed_rate or 25) < _LEAST_LENGTH * length:
        raise EOFError


def _timed(frames: Iterator[Any], video: Any, stream: Any) -> Iterator[tuple[Fraction, Any]]:
    """Seconds since the first frame. Where a stamp is missing or jumps back, the rate counts."""
    period = 1 / Fraction(stream.guessed_rate or 25)
    time = -period
    last_stamp = None
    for frame in frames:
        stamp = frame.dts if video.format.name in _DECODING_TIMES_ONLY else frame.pts
        rises = stamp is not None and last_stamp is not None and stamp > last_stamp
        time += (stamp - last_stamp) * stream.time_base if rises else period
        last_stamp = stamp
        yield time, frame


def _as_shown(frame: Any, stream: Any) -> Any:
    """RGB pixels as a player shows them: square, and upright."""
    width = round(frame.width * (stream.sample_aspect_ratio or 1))
    width, height = within_limit((width, frame.height))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=height)
    return np.rot90(pixels, round(frame.rotation / 90))


@contextmanager
def writing_video(path: Path) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a picture at a time in seconds. The file is H.264 in MP4."""
    av = _pyav()
    last = -1
    with replacing(path) as file, av.open(file, "w", format="mp4") as video:
        stream = video.add_stream("libx264", rate=25, options={"preset": "veryfast", "crf": "20"})
        stream.time_base = stream.codec_context.time_base = Fraction(1, _TICKS)

        def add(picture: Image.Image, time: float) -> None:
            nonlocal last
            if last < 0:  # colour is stored for pairs of pixels
                stream.codec_context.width, stream.codec_context.height = (
                    side + side % 2 for side in picture.size
                )
            frame = av.VideoFrame.from_image(picture)
            last = max(round(time * _TICKS), last + 1)
            frame.pts = last
            frame.time_base = Fraction(1, _TICKS)
            video.mux(stream.encode(frame))

        yield add
        video.mux(stream.encode())
