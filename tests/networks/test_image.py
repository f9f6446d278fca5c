import pytest
import timm

from lunglens.errors import UsageError
from lunglens.models.spec import Architecture
from lunglens.networks.image import Encoder


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ({"backbone": "resnet18.unheard_of"}, "no backbone named resnet18.unheard_of"),
        ({"backbone": "resnet18", "backbone_options": {"hight": 2}}, "cannot make.*hight"),
    ],
)
def test_a_wrong_backbone_is_wrong_usage(architecture, message):
    with pytest.raises(UsageError, match=message):
        Encoder(Architecture(**architecture), 64, pretrained=False)


def test_a_failed_download_says_what_to_do_offline(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm, "create_model", offline)
    with pytest.raises(UsageError, match=r"(?s)no route.*Without a network"):
        Encoder(Architecture(), 64, pretrained=True)
