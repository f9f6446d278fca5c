"""Two people are never one study, whatever UIDs they share."""

import copy
import csv
import io
import random
from zipfile import ZipFile

import pydicom
import pytest
from pydicom import uid

from lunglens.server.exports import result_objects
from tests import phantoms
from tests.server.dicom.test_node import dcmtk
from tests.server.rig import dicom_bytes, until

UIDS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")


def with_uids_of(originals, datasets):
    for original, dataset in zip(originals, datasets, strict=False):
        dataset.update({keyword: original.get(keyword) for keyword in UIDS if keyword in original})
    for dataset in datasets[len(originals) :]:
        dataset.update(
            {keyword: originals[0].get(keyword) for keyword in UIDS if "SOP" not in keyword}
        )
    return datasets


def traits(datasets):
    return sorted((each.PixelData, each.PatientAge, each.FrameOfReferenceUID) for each in datasets)


def held(server):
    """Return the traits of each study's images."""
    kept = [server.service.worklist.kept(entry["id"]) for entry in server.settled()]
    return sorted(traits(pydicom.dcmread(x.folder / file) for file in x.files()) for x in kept)


def exported(server):
    archive = ZipFile(io.BytesIO(server.get("/api/readings.zip").content))
    rows = csv.DictReader(io.StringIO(archive.read("xray.csv").decode("utf-8-sig")))
    return {row["label"]: (row["patient"], archive.read(row["path"])) for row in rows}


@pytest.mark.parametrize(
    "difference",
    [
        {"PatientID": "other"},
        {"PatientName": "Other^Person"},
        {"PatientBirthDate": "19800202"},
        {"PatientSex": "F"},
        {"PatientAge": "071Y"},
        {"PixelData": phantoms.xray_dataset(phantoms.xray(seed=1)).PixelData},
    ],
    ids=lambda difference: next(iter(difference)),
)
def test_two_radiographs_with_one_uid_keep_their_readings_and_results_apart(server, difference):
    first = phantoms.xray_dataset(PatientBirthDate="19700101", PatientSex="M")
    people = {"normal": first, "covid": copy.deepcopy(first)}
    people["covid"].update(difference)
    for label, dataset in people.items():
        assert server.store(dataset) == [0]
        server.settled()
        (entry,) = server.entries(read=False)
        server.put(f"/api/results/{entry['id']}/reading", json={"label": label})
    server.store(*people.values())
    kept = [server.service.worklist.kept(entry["id"]) for entry in server.settled()]
    assert len({made.SOPInstanceUID for each in kept for made in result_objects(each)}) == 4
    export = exported(server)
    assert {label: pydicom.dcmread(io.BytesIO(export[label][1])) for label in export} == people
    assert export["normal"][0] != export["covid"][0]


@pytest.mark.parametrize("converter", [("dcmconv", "+tb"), ("dcmcjpeg",), ("dcmcrle",)])
def test_an_image_sent_again_in_another_encoding_stays_one_study(server, tmp_path, converter):
    dataset = phantoms.xray_dataset()
    server.store(dataset)
    before = server.settled()
    dcmtk(*converter, phantoms.write_dicom(tmp_path / "plain", dataset), tmp_path / "coded")
    assert server.store(pydicom.dcmread(tmp_path / "coded")) == [0]
    assert server.settled() == before


def test_an_image_sent_again_after_it_expired_gets_its_row_back(server):
    server.store(phantoms.xray_dataset())
    (entry,) = server.settled()
    server.put(f"/api/results/{entry['id']}/reading", json={"label": "covid"})
    with server.service.database.transaction() as connection:
        connection.execute("UPDATE jobs SET received_at = 0")
    server.service.removal.expire_one(server.service.settings)
    until(lambda: not any(server.service.images.root.iterdir()))
    server.store(phantoms.xray_dataset())
    assert [(each["id"], each["reading"]) for each in server.settled()] == [(entry["id"], "covid")]
    assert [*exported(server)] == ["covid"]


def in_turn(server, first, second):
    server.store(*first)
    server.settled()
    server.store(*second)


def longer_and_backwards(server, first, second):
    in_turn(server, first, second[::-1])


def on_one_association(server, first, second):
    server.store(*first, *second)


def interleaved(server, first, second):
    server.store(*(each for pair in zip(first, second, strict=True) for each in pair))


def mixed_one_by_one(server, first, second):
    for each in random.Random(0).sample([*first, *second], len(first + second)):
        server.store(each)


@pytest.mark.parametrize(
    ("send", "volume", "tags"),
    [
        (in_turn, phantoms.ct(6, lesion=(0.5, 0.3)), {}),  # alike at both ends
        (in_turn, phantoms.ct(6), {"FrameOfReferenceUID": "1.2.3"}),
        (longer_and_backwards, phantoms.ct(9, seed=1), {}),
        (on_one_association, phantoms.ct(9, seed=1), {}),
        (interleaved, phantoms.ct(6, seed=1), {}),
        (mixed_one_by_one, phantoms.ct(9, seed=1), {"PatientAge": "071Y"}),
    ],
)
def test_two_scans_with_the_same_uids_are_both_kept_whole(server, send, volume, tags):
    first = phantoms.ct_datasets(phantoms.ct(6))
    second = with_uids_of(first, phantoms.ct_datasets(volume))
    for each in second:
        each.update(tags)
    send(server, first, second)
    assert held(server) == sorted(map(traits, (first, second)))
    before = server.entries()
    server.store(*first)
    server.store(*second)
    assert server.settled() == before


def test_a_slice_changed_in_mid_stream_is_kept_and_splits_no_scan(server):
    slices = phantoms.ct_datasets(phantoms.ct(6))
    changed = copy.deepcopy(slices[1])
    changed.PixelData = (changed.pixel_array + 1).tobytes()
    server.store(*slices[:3], changed, *slices[3:])
    assert held(server) == sorted([traits(slices), traits([changed])])


def test_slices_that_all_have_one_uid_are_all_kept(server):
    slices = phantoms.ct_datasets(phantoms.ct(6), SOPInstanceUID=uid.generate_uid())
    server.store(*slices, *slices)
    assert held(server) == [traits(slices)]


@pytest.mark.parametrize(
    ("first", "second", "are_one"),
    [
        ({}, {"PatientAge": "053Y", "StudyDate": "20230101"}, True),
        ({}, {"PatientAge": "071Y"}, False),
        ({"PatientID": "ANON", "PatientName": "Anonymous^Patient"},) * 2 + (False,),
        ({"PatientID": "ANON17", "PatientName": "ANON"},) * 2 + (True,),
    ],
)
def test_a_pseudonym_stands_for_one_person(server, first, second, are_one):
    for seed, tags in enumerate((first, second)):
        image = dicom_bytes(phantoms.xray_dataset(phantoms.xray(seed=seed), **tags))
        (result,) = server.screen({"a.dcm": image})
        server.put(f"/api/results/{result['id']}/reading", json={"label": str(seed)})
    assert len({patient for patient, _ in exported(server).values()}) == 2 - are_one
