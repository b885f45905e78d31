"""The detectors. Credentials are assembled from parts, so that no secret scanner takes them for real ones."""

import random
import string

import phonenumbers
import pyarrow as pa
import pytest
from stdnum import luhn
from stdnum.cn import ric

from corpusmill.corpus.filters.settings import Pii
from corpusmill.corpus.redaction import candidates
from corpusmill.corpus.redaction.masking import mask_pii


def redact(text, **settings):
    return mask_pii(pa.array(["plain", None, text]), Pii(**settings)).to_pylist()[2]


def make_random_string(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length - 1)) + "7"


def add_luhn_digit(digits):
    return digits + luhn.calc_check_digit(digits)


RIC = "11010519800101123" + ric.calc_check_digit("11010519800101123?")


@pytest.mark.parametrize(
    "text",
    [
        "Call std::vector::at or Face::add on the mesh.",
        "Take every other item with xs[::2] or xs[1::2], and a[2000::5] for a later start.",
        "The bead::face and cafe::feed namespaces are ours. In SQL write 2024::dec to cast it.",
        "The card has the address 3c:22:fb:01:9a:7e and the lap took 01:12:45:30.",
        "Load it with npm install left-pad@1.3.0 or pkg@latest, or lodash@4.17.x if you prefer.",
        "The product is y = weights@inputs.T for each batch. Then out = attn@self.values is returned.",
        "h = x@model.fc.weight + q@self.data + a@b.to(device); see logo@2x.png",
        "Clone it with git clone git@github.com:millpond/notes.git or ssh://git@gitlab.com/a/b.git and wait.",
        "Set the primary DNS server to 8.8.8.8 and the secondary one to 1.1.1.1 for speed.",
        "We upgraded Oracle from 11.2.0.4 to 12.1.0.2 last year, and alcohol dehydrogenase is EC 1.1.1.1 in the list.",
        "本软件版本号为3.14.2.1，详见第4.2.1.3节。Linux 2.6.32.27 needs opencv-python==4.5.5.64",
        "From 1914-1918 and on 2024-05-18 01:58 or 03.04.2020 10 people paid $1 200 000 000.",
        "ISBN 0-306-40615-2, ISBN 978-3-16-148410-0, doi:10.1000/182-555-0199, at +40.7128000, -74.0060000",
        "She has 300 - 150 = <<300-150=150>>150 and 212 555 0187 2210 4415 in the table.",
        "Counts: 8674 4111 1111 1111 1111 2864 and 0.4155550187",
        "pi is 3.4111111111111111, 2^52 is 4503599627370497, and call 00401000 jumps there.",
        "curl https://api.test/v1?access_token=YOUR_TOKEN&key=name or https://${USER}:${PASSWORD}@host.test/",
        "token = get_access_token_from_env2() and commit 9fceb02d0ae598e95dc970b74767f19372d61af8",
        "The file starts with -----BEGIN RSA PRIVATE KEY----- and then the key follows. Mail user@example.com.",
    ],
)
def test_code_and_other_numbers_are_unchanged(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    ("template", "value", "replacement"),
    [
        ("Write to {} or call.", "ada@corp.test", "email@example.com"),
        ("Write to {}.Thanks", "ada.l@mail.uni-bonn.de", "email@example.com"),
        ("Mail {}Phone", "ada@corp.com", "email@example.com"),
        ("Ask {} today", "ada [at] corp [dot] org", "email@example.com"),
        ("Reach [{}]:443 today.", "2a00:1450:4001:81b::200e", "2001:db8::1"),
        ("Its IP address is {}.", "11.2.0.4", "192.0.2.1"),
        ("Ring {}.", "(212) 555-0187", "[PHONE]"),
        ("Santa Clara, CA 95050 {} daily", "408-736-2822 x12", "[PHONE]"),
        ("CA 94065\n{}", "+1 408-985-2034", "[PHONE]"),
        ("Registrar phone: {}", "+1.4155550187", "[PHONE]"),
        ("Tel: {}\nFax", "2677 7778", "[PHONE]"),
        ("London {} or write", "020 7946 0123", "[PHONE]"),
        ("详情咨询王先生{}谢谢", "13812345678", "[PHONE]"),
        ("お問い合わせは{}まで", "０３－１２３４－５６７８", "[PHONE]"),
        ("Pay with {}, exp 12/27.", "4111 1111 1111 1111", "[CARD]"),
        ("Amex {}.", add_luhn_digit("37828224631000"), "[CARD]"),
        ("卡号{}。", add_luhn_digit("622202100112345678"), "[CARD]"),
        ("His number is {}.", "536-90-4399", "[ID]"),
        ("SSN: {}", "078051120", "[ID]"),
        ("身份证号{}。", RIC, "[ID]"),
        ("CPF {}", "390.533.447-05", "[ID]"),
        ("Its id is {}.", "AKIA" + make_random_string(16, string.ascii_uppercase), "REDACTED"),
        ("aws_secret_access_key = {}\n", make_random_string(20) + "/+" + make_random_string(18), "REDACTED"),
        ("Use {} to push.", "ghp" + "_" + make_random_string(36), "REDACTED"),
        ("Use {} to push.", "glpat" + "-" + make_random_string(20), "REDACTED"),
        ("密钥是{}。", "AIza" + make_random_string(35), "REDACTED"),
        ("Send {}.", f"eyJ{make_random_string(20)}.eyJ{make_random_string(30)}.{make_random_string(43)}", "REDACTED"),
        ("Open https://{}@db.corp.com/a now", "ada:p@ss!w0rd", "REDACTED"),
        ("Open postgres://{}@10.0.0.1/a now", "ada:hunter2", "REDACTED"),
        ("https://a.test/cb?x=1&access_token={}&y=2", "abc123", "REDACTED"),
        ("https://a.test/o?X-Amz-Signature={}#top", make_random_string(64, "0123456789abcdef"), "REDACTED"),
    ],
)
def test_value_is_replaced_and_context_is_unchanged(template, value, replacement):
    assert redact(template.format(value)) == template.format(replacement)
    assert redact(template.format(replacement)) == template.format(replacement)


@pytest.mark.parametrize("line_break", ["\n", " ", "\\n"])
@pytest.mark.parametrize("footer", ["-----END OPENSSH PRIVATE KEY-----", "and the page is cut here"])
def test_private_key_body_is_replaced(line_break, footer):
    header = "-----BEGIN OPENSSH " + "PRIVATE KEY-----"
    last_line = "Zm9v==" if "END" in footer else make_random_string(20)
    text = line_break.join([header, *[make_random_string(70)] * 30, last_line, footer])
    actual = redact(text)
    assert actual.replace(line_break + footer, footer) == f"{header}{line_break}REDACTED{footer}"


@pytest.mark.parametrize("text", ["Pay 4111 1111 1111 1112.", f"编号{RIC[:-2]}9{RIC[-1]}", "CPF 390.533.447-06"])
def test_number_with_wrong_checksum_is_unchanged(text):
    assert redact(text) == text


def test_example_number_of_every_region_is_found_in_international_format():
    numbers = [phonenumbers.example_number(region) for region in sorted(phonenumbers.SUPPORTED_REGIONS)]
    written = [phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.INTERNATIONAL) for number in numbers]
    written = [number for number in written if sum(map(str.isdigit, number)) >= 7]
    assert [number for number in written if redact(f"Ask {number} today") != "Ask [PHONE] today"] == []


def test_category_set_to_none_is_kept():
    assert redact("ada@corp.test, Tel: 2677 7778", phone=None, email="<E>") == "<E>, Tel: 2677 7778"


def test_skipping_between_triggers_loses_no_candidate(monkeypatch):
    fragments = [" ", " ", "\n", "\xa0", "plain words of prose ", "abcdefghij", "Abcdefg", "dot", "[at]", "(AT)", "at"]
    fragments += ["%40", "-BEGIN", " 2001:", "34", "5678", *"@=[]().-+/_,é中＠［ｔ］１–−’😀"]
    rng = random.Random(0)
    texts = pa.array(["".join(rng.choices(fragments, k=rng.randrange(30))) for _ in range(3000)])[7:]
    actual = candidates.find_candidates(texts)
    monkeypatch.setattr(candidates, "_mark_triggers", lambda _, is_trigger: is_trigger.fill(True))
    expected = candidates.find_candidates(texts)
    assert set(expected[:, 3]) == set(range(7))
    assert actual.tolist() == expected.tolist()


def test_every_candidate_is_found_in_dense_text():
    assert redact("a@b.org " * 500) == "email@example.com " * 500


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("请联系bob@corp.test获取", "请联系email@example.com获取"),
        ("メールはｂｏｂ＠ｃｏｒｐ．ｔｅｓｔまで", "メールはemail@example.comまで"),
        ("<josé.o'neil+x@mail.corp.test>, 'a@b.test'.", "<email@example.com>, 'email@example.com'."),
        ("服务器93.184.216.34宕机", "服务器192.0.2.1宕机"),
        (
            "http://93.184.216.34/a?to=bob%40corp.test&ip=1.2.3.4",
            "http://192.0.2.1/a?to=email@example.com&ip=192.0.2.1",
        ),
        ("server 93.184.216.34, srv93.184.216.35", "server 192.0.2.1, srv192.0.2.1"),
        ("From 5.6.7.8:53 and 093.184.216.034.", "From 192.0.2.1:53 and 192.0.2.1."),
        ("At [2606:4700::1111]:80, 2A00:1450:4001:81B:0:0:0:200E.", "At [2001:db8::1]:80, 2001:db8::1."),
    ],
)
def test_email_and_ip_addresses_are_replaced(text, masked):
    assert redact(text) == masked


def test_strings_resembling_addresses_are_unchanged():
    text = "10.0.0.1 127.0.0.1 255.255.255.0 300.1.2.3 1.3.6.1.4.1 v1.2.3.4 fe80::1 2020:10:11 react@18.2.0 @bob a@b"
    text += (
        " Version: 2.0.0.14 Chrome/120.0.0.0 Section 3.2.1.4 版本1.2.3.4 lib-4.1.2.3.jar https://blog.test/@bob.smith"
    )
    assert redact(text) == text
