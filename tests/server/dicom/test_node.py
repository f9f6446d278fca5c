import io
import random
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind

import lunglens
from lunglens.models.folder import open_model, seal
from lunglens.read.dicom.pixels.stored import TRANSFER_SYNTAXES
from lunglens.server.dicom import sender
from lunglens.server.settings import Pacs
from tests import phantoms
from tests.needs import program
from tests.server.rig import LOOPBACK, associate, free_port, orthanc, running, until

MANUAL = Path(__file__).parents[3] / "docs/pacs.md"


def dcmtk(name, *arguments):
    subprocess.run([program(name), *map(str, arguments)], check=True, capture_output=True)


def stored_files(server, entry):
    return server.service.worklist.kept(entry["id"]).files()


@contextmanager
def small_pacs(port, answer):
    """A PACS whose status for each object the test chooses."""
    entity = AE("PACS")
    entity.supported_contexts = AllStoragePresentationContexts
    handlers = [(evt.EVT_C_STORE, lambda event: answer(event.dataset))]
    entity.start_server((LOOPBACK, port), block=False, evt_handlers=handlers)
    try:
        yield
    finally:
        entity.shutdown()


def test_every_transfer_syntax_that_is_decoded_is_accepted(server):
    entity = AE("SCANNER")
    for syntax in TRANSFER_SYNTAXES:
        entity.add_requested_context(uid.CTImageStorage, syntax)
    entity.add_requested_context(uid.CTImageStorage, uid.MPEG2MPML)
    entity.add_requested_context(uid.CTImageStorage, [uid.JPEG2000, uid.ExplicitVRLittleEndian])
    association = entity.associate(LOOPBACK, server.dicom_port, ae_title="LUNGLENS")
    accepted = [context.transfer_syntax[0] for context in association.accepted_contexts]
    association.release()
    assert accepted == [*TRANSFER_SYNTAXES, uid.ExplicitVRLittleEndian]


def test_only_storage_and_echo_are_offered(server):
    image, query = phantoms.xray_dataset(), phantoms.xray_dataset()
    query.SOPClassUID = StudyRootQueryRetrieveInformationModelFind
    association = associate(server.dicom_port, [image, query])
    assert [each.abstract_syntax for each in association.accepted_contexts] == [image.SOPClassUID]
    association.release()


def test_dcmtk_echoes_and_stores_in_each_lossless_encoding_to_one_answer(server, tmp_path):
    node = ("-aec", "LUNGLENS", LOOPBACK, server.dicom_port)
    dcmtk("echoscu", *node)
    encodings = {
        "-xi": ("dcmconv", "+ti"),
        "-xb": ("dcmconv", "+tb"),
        "-xd": ("dcmconv", "+td"),
        "-xr": ("dcmcrle",),
        "-xs": ("dcmcjpeg",),
        "-xt": ("dcmcjpls",),
    }
    for number, (proposal, converter) in enumerate(encodings.items()):
        dataset = phantoms.xray_dataset(SeriesNumber=number)
        dcmtk(*converter, phantoms.write_dicom(tmp_path / "plain", dataset), tmp_path / "coded")
        dcmtk("storescu", proposal, *node, tmp_path / "coded")
    findings = [entry["finding"] for entry in server.settled()]
    assert findings == [findings[0]] * len(encodings)
    assert findings[0] is not None


def test_a_series_is_gathered_until_quiet_and_screened_again_when_more_comes(settings):
    slices = phantoms.ct_datasets()
    random.Random(1).shuffle(slices)
    with running(settings(dicom_port=0, quiet_s=3600)) as server:
        assert server.store(*slices[:7]) + server.store(*slices[5:15]) == [0] * 17
        server.store(phantoms.xray_dataset())
        assert [entry["kind"] for entry in until(server.entries)] == ["xray"]

        def fall_quiet():
            with server.service.database.transaction() as connection:
                connection.execute("UPDATE jobs SET due_at = due_at - 3600")
            server.settled()
            (scan,) = server.entries(kind="ct-scan")
            return scan

        scan = fall_quiet()
        assert len(stored_files(server, scan)) == 15
        server.put(f"/api/results/{scan['id']}/reading", json={"label": "covid"})
        server.store(*slices[15:])
        scan = fall_quiet()
        assert (len(stored_files(server, scan)), scan["reading"]) == (20, None)

        server.store(*slices)
        assert server.json("/api/health")["queued_jobs"] == 0


def test_a_scan_gets_one_answer_over_dicom_http_and_python(settings, tiny_model, tmp_path):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    seal(model, open_model(model).spec.model_copy(update={"kind": "ct-slice"}))
    slices, port, received = phantoms.ct_datasets(), free_port(), []
    folder = phantoms.write_series(tmp_path / "ct", slices, shuffle=1)
    options = settings(model=model, dicom_port=0, quiet_s=0.2, pacs=Pacs("PACS", LOOPBACK, port))
    with small_pacs(port, lambda each: received.append(each) or 0), running(options) as server:
        server.store(*slices[1::2])
        server.store(*slices[::2])
        (entry,) = server.settled()
        until(lambda: server.entries()[0]["delivery"] == "sent")
        answers = [server.json(f"/api/results/{entry['id']}")]
        answers += server.screen(
            {f"ct/{path.name}": path.read_bytes() for path in folder.iterdir()}
        )
    answers.append(lunglens.screen(folder, model=model)[0].model_dump(mode="json"))

    first, *others = [
        (each["status"], each["probabilities"], [piece["score"] for piece in each["slices"]])
        for each in answers
    ]
    assert others == [first, first]
    assert answers[1]["slices"][0]["file"].startswith("ct/IM")
    assert [each.Modality for each in received[-2:]] == ["OT", "SR"]
    assert {each.StudyInstanceUID for each in received} == {slices[0].StudyInstanceUID}


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_header_text_never_becomes_a_path(server):
    odd = phantoms.xray_dataset(AccessionNumber="/../../<b>", SeriesInstanceUID="../../x")
    assert server.store(odd) == [0]
    (entry,) = server.settled()
    assert entry["source"] == f"CR 20200401 -..-..-<b>/{odd.SOPInstanceUID}.dcm"


def test_orthanc_sends_a_study_and_gets_the_results_back_into_it(settings, tmp_path):
    executable, port = program("Orthanc"), free_port()
    image = phantoms.write_dicom(tmp_path / "image", phantoms.xray_dataset(AccessionNumber="A1"))
    script = tmp_path / "lunglens.lua"
    script.write_text(MANUAL.read_text().partition("```lua")[2].partition("```")[0])
    with running(settings(dicom_port=0, pacs=Pacs("ORTHANC", LOOPBACK, port))) as server:
        known = {"lunglens": ["LUNGLENS", LOOPBACK, server.dicom_port]}
        with orthanc(
            executable, tmp_path / "orthanc", port, known, LuaScripts=[str(script)]
        ) as pacs:
            study = pacs.post("/instances", content=image.read_bytes()).json()["ParentStudy"]
            pacs.post("/modalities/lunglens/echo", json={}).raise_for_status()
            until(lambda: server.json("/api/health")["pacs"]["sent"])

            assert pacs.json("/studies") == [study]
            held = [pacs.get(f"/instances/{each}/file").content for each in pacs.json("/instances")]
            modalities = {pydicom.dcmread(io.BytesIO(each)).Modality for each in held}
            assert (len(held), modalities) == (3, {"CR", "OT", "SR"})

            # A PACS that forwards everything sends our own output back.
            pacs.post("/modalities/lunglens/store", content=study).raise_for_status()
            assert [entry["delivery"] for entry in server.settled()] == ["sent"]
            assert len(pacs.json("/instances")) == 3


def test_a_pacs_that_is_down_is_shown_and_gets_its_results_after_a_restart(settings):
    port, received = free_port(), []
    options = settings(dicom_port=0, pacs=Pacs("PACS", LOOPBACK, port), keep_days=1e-7)
    with small_pacs(port, lambda _: 0xA700), running(options) as server:
        server.store(phantoms.xray_dataset())
        health = until(lambda: (now := server.json("/api/health"))["problems"] and now)
        assert (health["status"], health["pacs"]["waiting"]) == ("degraded", 1)
        assert "out of resources" in health["problems"][0]
        assert "lunglens_deliveries_waiting 1.0" in server.get("/metrics").text
    with running(options) as server:
        assert until(lambda: server.json("/api/health")["problems"]) == [
            "The PACS does not answer."
        ]
        with small_pacs(port, lambda dataset: received.append(dataset.Modality) or 0):
            until(lambda: server.json("/api/health")["pacs"]["sent"])
        assert (received, server.json("/api/health")["status"]) == (["OT", "SR"], "ok")


def test_a_refused_result_holds_up_no_other_and_is_sent_again_as_the_same(settings, monkeypatch):
    monkeypatch.setattr(sender, "MOST_REFUSALS", 1)
    port, refused, taken = free_port(), [], []

    def answer(dataset):
        unwelcome = dataset.AccessionNumber == "NO" and len(refused) < 2
        (refused if unwelcome else taken).append(dataset.SOPInstanceUID)
        return 0xC000 if unwelcome else 0

    options = settings(dicom_port=0, pacs=Pacs("PACS", LOOPBACK, port))
    with small_pacs(port, answer), running(options) as server:
        server.store(*(phantoms.xray_dataset(AccessionNumber=each) for each in ("NO", "YES")))
        until(lambda: {entry["delivery"] for entry in server.entries()} == {"failed", "sent"})
        assert "status C000" in server.entries(search="20200401 NO")[0]["problem"]
        server.post("/api/pacs/retry")
        until(lambda: server.json("/api/health")["pacs"]["sent"] == 2)
    assert taken[2:] == refused


@pytest.mark.parametrize(("failures", "seconds"), [(1, 1), (2, 2), (5, 16), (10**6, 300)])
def test_waits_double_up_to_five_minutes(failures, seconds):
    assert sender.backoff_s(failures) == seconds
