"""GIST: a picture's texture at a glance."""

import functools

import numpy as np

from partwise.core.arrays import Floats
from partwise.imaging.filters import as_grey, blur
from partwise.imaging.octaves import Octaves

_SIDE = 96  # pixels, to which every picture is resized
_MARGIN = 16  # mirrored pixels, so that the filters do not wrap round
_GRID = 4  # cells along each side
_SCALES = 4
_DIRECTIONS = 8


@functools.cache
def _gabor_spectra() -> Floats:
    frequencies = np.fft.fftfreq(_SIDE + 2 * _MARGIN)
    plane = frequencies + 1j * frequencies[:, None]
    peaks = 0.3 / 1.85 ** np.arange(_SCALES)[:, None, None, None]
    directions = np.exp(-1j * np.pi * np.arange(_DIRECTIONS) / _DIRECTIONS)
    turned = np.angle(plane * directions[:, None, None])
    spectra = np.exp(-3.5 * (np.abs(plane) / peaks - 1) ** 2 - 2 * np.pi * turned**2)
    return spectra.reshape(-1, *plane.shape).astype(np.float32)


def gist(image: Floats) -> Floats:
    """The mean of ``|picture * gabor|`` in 4 x 4 cells, for 4 scales and 8 directions.

    The log of the picture is first freed of its local mean and contrast.

    References
    ----------
    Oliva and Torralba, "Modeling the Shape of the Scene", IJCV 42(3), 2001.
    """
    from scipy import fft

    grey = as_grey(image)
    plane = np.log1p(Octaves(grey[None]).crop((0, 0, *grey.shape[::-1]), _SIDE, _SIDE)[0])
    plane -= blur(plane, 4)
    plane /= 0.2 + np.sqrt(blur(plane * plane, 4))
    responses = fft.ifft2(fft.fft2(np.pad(plane, _MARGIN, mode="symmetric")) * _gabor_spectra())
    energies = np.abs(responses[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN])
    cells = energies.reshape(-1, _GRID, _SIDE // _GRID, _GRID, _SIDE // _GRID)
    return cells.mean(axis=(2, 4)).ravel()
