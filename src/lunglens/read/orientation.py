"""The name under which the DICOM decoders import `geometry.Reorientation`."""

from lunglens.geometry import Reorientation

Turn = Reorientation
