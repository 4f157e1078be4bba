from rollbook.retrieval.search.library import Library
from rollbook.retrieval.snapshot import Page, Snapshot
from rollbook.schemas.config import Config

# A page, and queries that must put it first among all of these.
LANGUAGES = {
    "Der Mietvertrag wurde am Montag fristlos gekündigt.": ["Vertrag", "Verträge", "Wann endete der Vertrag?"],
    "Ein Gutachter besichtigte die Häuser an der Straße.": ["Haus", "Haeuser", "STRASSE", "Ha\u0308user"],
    "Die Kaution beträgt drei Monats\u00admieten.": ["Wohnungskaution", "Monatsmieten"],
    "Crate SN-0100031 was held at the café.": ["SN-0100031", "sn0100031", "0100031", "SN\u20110100031", "cafe"],
    "Crate SN-0100032 was shipped to the islands.": ["Where is SN-0100032?", "shipping island"],
    "租赁合同于星期一被终止。": ["合同", "合同是什么时候结束的", "赁"],
    "证人记得有一辆红色的卡车编号AB12345号。": ["卡车是什么颜色的", "AB-12345"],
    "東京の倉庫で火災が発生した。": ["火災はどこで起きましたか", "倉庫"],
    "フェリーの船長はマルタです。": ["ﾌｪﾘｰ", "船長は誰ですか"],
    "สัญญาเช่าถูกยกเลิกในวันจันทร์": ["สัญญา", "ยกเลิก"],
    "พยานจำรถบรรทุกสีแดงได้": ["รถบรรทุกคันนั้นเป็นอย่างไร"],
    "किरायेदार ने काम छोड़ दिया।": ["काम", "किरायेदार"],
    "अदालत में समय कम था।": ["कम", "अदालत"],
    "계약은 월요일에 끝났다.": ["계약", "월요일"],
}


def snapshot_of(pages):
    return Snapshot("case", len(pages), tuple(Page(number, text) for number, text in enumerate(pages, 1)), {})


def library_in(folder, decisions=None, **search):
    return Library(Config(decisions=decisions, search=search).anchored_at(folder / "rollbook.yaml"))


def pages_found(index, query, k=5):
    return [hit.page for hit in index.search(query, k)]


def misses_among_languages(index):
    asked = [(number, query) for number, queries in enumerate(LANGUAGES.values(), 1) for query in queries]
    return [query for number, query in asked if pages_found(index, query, 1) != [number]]
