from lunglens.datasets.tables import read_table


def test_valid_utf8_is_never_taken_for_a_code_page(tmp_path):
    (tmp_path / "a.csv").write_bytes("path,label\n1.png,a\n2.png,a\n3.png,a\nx.png,Ü°\n".encode())
    assert read_table(tmp_path / "a.csv", ["path"]).rows[-1].cells["label"] == "Ü°"
