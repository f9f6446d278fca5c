"""The words that headers use for body parts, views and images that are no study.

Patterns are matched against `readings`: lower case, without accents. A word that means something
else in another language is not listed (main, pie, dos), or only in a phrase.
"""
# ruff: noqa: RUF001 (Cyrillic and Greek are meant)

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from lunglens.read.dicom.file import readings


def _terms(words: str, anywhere: str = "(?!)") -> re.Pattern[str]:
    """Match whole words, which digits and underscores also part, or stems within any word."""
    return re.compile(rf"(?<![a-z\u0430-\u044f])(?:{words})(?![a-z\u0430-\u044f])|{anywhere}")


LOCALISER = _terms(
    "locali[sz](er|ador|zatore)|scout|topogram+[ae]?|surview|scanogram+[ae]?|"
    "pre.?monitoring|smart ?prep|locator|топограмма|^(monitoring|tracker)",
    "定位像|位置決め",
)
BOLUS_TRACKING = _terms("monitoring|track(er|ing)")  # but also "COVID monitoring"
DOSE_REPORT = _terms(
    "dose[ _]?(report|info|record|summary)|patient(en)?[ _]?proto[ck]oll?|ct_som5 prot|"
    "dosis(bericht|report)|(rapport|informe) de dos(e|is)",
    "剂量报告|線量レポート",
)
SCREENSHOT = _terms("screen[ _]?(save|shot|capture)")
PROJECTION = _terms("mip|minip|vrt")

CHEST = _terms(
    "thor|thx|cxr|cap|tap|ctpa|hrct|pe|огк|легк(ие|их)|kkp|klp|long(en|foto)",
    r"chest(?!er)|t(h?o|\ufffd)ra(x|ks|ce(?![a-z]))|(?<![deiklm])lung(?![ho]|a\b)|pulm|poumon|"
    "polmon|torso|whole.?body|heart|cardi|klatk|pluc|płuc|plic|hrudnik|mellkas|akciger|keuhko|"
    r"brustkorb|θωρακ[αο]|胸(?!.?[椎腰]|骨)|肺|흉부|가슴|폐|груд\w*\.? ?кл",
)
THORACIC = re.compile("t(h?o|\ufffd)ra[ck]|груд(?!ин)|piersiow|θωρακ")  # of the chest or the spine
SPINE = _terms(
    "(c|t|l|s|ls|tl|th|d)?spine|[bhl]ws|[ctl]wk|vertebra[el]?s?|rachi(s|de)|raquis|"
    "colu(mn|n)a|colonn[ae]|thoraco.?lumb\\w+|гоп|(rinta|selka)ranka",
    "wirbels|wervel|kregos|patere?\\b|rygg|omurga|gerinc|позвоноч|хреб|σπονδυλ|椎|脊柱|[흉요경척]추",
)
OTHER_SPINE_LEVEL = re.compile("l[uo]mb|cervi")
AND = r"[+&/;]| (?:and|with|und|et|y|e|и) "
# Scans that include the chest are often filed under one of these, or under the spine.
NEAR_CHEST = _terms(
    "abdomen(pelvis)?|abd|abdome|addome|pelvis|becken|bassin|bacino|liver|leber|kidney|kub|"
    "pancreas|colon|bladder|prostate|neck|headneck|hals|cuello|collo|shoulder|schulter|epaule|"
    r"hombro|ombro|spalla|clavicle|arm(?!.?(up|down|hoch))|ribs?|rippen|gril costal|costillas|"
    r"sternum|брюшн\w+|таза?|ребра|ребер",
    "腹部|骨盆|骨盤|肋骨|肩|복부|골반|늑골",
)
FAR_FROM_CHEST = _terms(
    r"(head|foot)(?!.?(first|to\b|foot|feet|head))|brain|skull|sinus(es)?|orbits?|facial|jaw|"
    r"mandible|teeth|extremity|limb|hand(?!.?(inj|held))|finger|thumb|wrist|forearm|elbow|humerus|"
    "hip|femur|thigh|knee|leg|tibia|calf|ankle|toe|calcaneus|"
    "schae?del|kopf|knie|hue?fte|fuss|ellenbogen|handgelenk|sprunggelenk|"
    "crane|cerebral|genou|hanche|poignet|coude|cheville|pied|"
    "craneo|cranio(?!.?caud)|encefalo|rodilla|cadera|mano|tobillo|ginocchio|caviglia|joelho|"
    r"череп\w*|голов[аы]|головного|колен\w+|кист[ьи]|стоп[аы]",
    "頭部|头部|头颅|颅脑|膝|股関節|髋|두부|무릎",
)

FRONTAL = _terms(
    r"p\.?a|a\.?p|frontale?|(de )?face|frente|antero.?posterior|postero.?anterior|прям\w+",
    "正位|正面|正.?[侧側]|정면",
)
NOT_FRONTAL = _terms(
    r"lat|ll|latera+le?|latero.?laterale?|seitl(ich)?|profilo?|perfil|boczn[aey]|bocni|боков\w+|"
    r"obli(que|qua|cua)|schrae?g|decubitus(?!.?dorsal)",
    "[侧側][位面]|斜位|측면",
)


class BodyPart(NamedTuple):
    region: Literal["chest", "spine", "near", "far"]
    name: str


def mentions(terms: re.Pattern[str], value: str) -> bool:
    return _mention(terms, value) is not None


@lru_cache(maxsize=1024)
def _mention(terms: re.Pattern[str], value: str) -> str | None:
    return next((found[0] for each in readings(value) if (found := terms.search(each))), None)


def body_part_in(value: str) -> BodyPart | None:
    """Return the chest if a text names it, or else the other part that it names."""
    # "Thoracic CT and spine" names two parts, "thoracic and lumbar spine" only one.
    is_list = mentions(SPINE, value) and not mentions(OTHER_SPINE_LEVEL, value)
    phrases = re.split(AND, value, flags=re.IGNORECASE) if is_list else [value]
    if mentions(CHEST, value) or any(
        mentions(THORACIC, phrase) and not mentions(SPINE, phrase) for phrase in phrases
    ):
        return BodyPart("chest", "chest")
    if name := _mention(FAR_FROM_CHEST, value):
        return BodyPart("far", name)
    if mentions(SPINE, value):
        return BodyPart("spine", "spine")
    name = _mention(NEAR_CHEST, value)
    return BodyPart("near", name) if name else None
