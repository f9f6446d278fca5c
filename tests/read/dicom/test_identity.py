from io import BytesIO

import pytest
from pydicom import dcmread

from lunglens.read.dicom.identity import person_of
from tests.phantoms import xray, xray_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def header(keyword, value):
    file = BytesIO()
    xray_dataset(xray((8, 8)), **{keyword: value}).save_as(file, enforce_file_format=True)
    return dcmread(BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    ("keyword", "first", "second", "same"),
    [
        ("PatientID", "A1", "A2", False),
        ("PatientID", "A1", " a1 ", True),
        ("PatientID", "A1", None, True),
        ("IssuerOfPatientID", "North", "South", False),
        ("PatientName", "Doe^John", "Doe^Jane", False),
        ("PatientName", "ANON", "ANON^2", False),
        ("PatientName", "Doe^John", "JOHN DOE^^^", True),
        ("PatientName", "Doe^John", "Doe^John^A", True),
        ("PatientName", "Doe^John", "", True),
        ("PatientName", "Müller^Eva", "MUELLER^EVA", True),
        ("PatientName", "Müller^Eva", "Müller^Eva".encode(), True),
        ("PatientName", "Müller^Eva", "M?ller^Eva", True),
        ("PatientName", "Müller^Eva", "Möller^Eva", False),
        ("PatientName", "Иванов".encode(), "Иванов".encode("cp1251"), True),
        ("PatientName", "Иванов".encode("cp1251"), "Петров".encode("cp1251"), False),
        ("PatientName", "王芳".encode(), "李娜".encode(), False),
        ("PatientBirthDate", "19700101", "19700102", False),
        ("PatientSex", "F", "M", False),
        ("PatientAge", "034Y", "071Y", False),
        ("PatientAge", "034Y", "34", True),
        ("PatientAge", "034Y", "000Y", True),
    ],
)
def test_only_a_stated_difference_separates_two_people(keyword, first, second, same):
    first, second = header(keyword, first), header(keyword, second)
    first, second = person_of(first), person_of(second)
    assert first.can_be(second) is second.can_be(first) is same
