import base64
import gc
import io
import json
import pickle
import random
import struct
import types
import zlib

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from rlx import InputError, data, rewards
from rlx.data import images
from rlx.data.batches import Encoded, PromptReader, PromptSettings
from rlx.data.comparisons import Example, fit
from rlx.data.corruption import corrupt
from rlx.data.image_rows import ImageSettings, attach
from rlx.data.images import markers, reshown
from tests.vision import kit

RED, BLUE, WHITE = (255, 0, 0), (0, 0, 255), (255, 255, 255)


def flag():
    """Red on the left, and blue on the right."""
    (image := Image.new("RGB", (32, 16), BLUE)).paste(RED, (0, 0, 16, 16))
    return image


def saved(image, kind="png", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def halves(source):
    image = images.picture(source).open()
    assert image.size == (32, 16) == images.picture(source).size
    return np.array([image.getpixel((4, 8)), image.getpixel((28, 8))])


def read(rows, **settings):
    own = PromptSettings(images=ImageSettings(**settings))
    model = types.SimpleNamespace(vocab=9, sees=False)
    found = PromptReader(lambda row: Encoded([1]), own, model).read(rows, range(len(rows)))
    return list(found.rows.values())


@pytest.mark.parametrize(
    ("mode", "kind"),
    [("CMYK", "jpeg"), ("CMYK", "tiff"), ("P", "png"), ("P", "gif"), ("RGB", "webp")],
)
def test_colours_are_as_a_person_sees_them(mode, kind):
    np.testing.assert_allclose(halves(saved(flag().convert(mode), kind)), [RED, BLUE], atol=6)


@pytest.mark.parametrize(("dtype", "top"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
def test_grey_keeps_its_shades_at_any_depth(dtype, top):
    values = np.repeat([[0.2 * top, 0.6 * top]], 16, 1).repeat(16, 0).astype(dtype)
    found = halves(saved(Image.fromarray(values), "tiff" if top == 1 else "png"))
    np.testing.assert_allclose(found, [[51] * 3, [153] * 3], atol=1)


def test_what_is_transparent_is_white():
    (clear := flag().convert("RGBA")).paste((0, 0, 0, 0), (16, 0, 32, 16))
    indexed = flag().quantize(2)
    for source in (saved(clear), saved(indexed, transparency=indexed.getpixel((28, 8))), clear):
        assert halves(source).tolist() == [[*RED], [*WHITE]]
    assert halves(saved(clear.convert("LA")))[1].tolist() == [*WHITE]


@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, "FLIP_LEFT_RIGHT"), (3, "ROTATE_180"), (6, "ROTATE_90"), (8, "ROTATE_270")],
)
def test_a_photograph_is_upright(orientation, stored):
    (exif := Image.Exif())[0x0112] = orientation
    source = saved(flag().transpose(Image.Transpose[stored]), "jpeg", exif=exif)
    np.testing.assert_allclose(halves(source), [RED, BLUE], atol=6)


def claiming(width, height):
    """A PNG whose header states that size."""
    whole = saved(flag())
    header = b"IHDR" + struct.pack(">II", width, height) + whole[24:29]
    return whole[:12] + header + struct.pack(">I", zlib.crc32(header)) + whole[33:]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "There is no image .*bad.png"),
        (b"", "bad.png is damaged, or is none of PNG"),
        (b"<html>Not found</html>", "is none of PNG"),
        (saved(flag().resize((300, 300)), "jpeg")[:900], "bad.png is damaged"),
        (claiming(9000, 9000), "9000 x 9000 pixels are over"),
        (claiming(90_000, 90_000), "too large"),
    ],
    ids=["missing", "empty", "html", "cut", "large", "bomb"],
)
def test_a_bad_image_names_its_row(tmp_path, content, message):
    flag().save(tmp_path / "good.png")
    if content is not None:
        (tmp_path / "bad.png").write_bytes(content)
    (tmp_path / "rows.csv").write_text("prompt,image\nq,good.png\nq,bad.png\n")
    with pytest.raises(InputError, match=rf"rows\.csv, line 3: .*{message}"):
        read(data.load(str(tmp_path / "rows.csv")))


def test_every_way_of_giving_an_image_gives_the_same_prompt(tmp_path):
    (tmp_path / "a b.png").write_bytes(raw := saved(flag()))
    address = "data:image/png;base64," + base64.b64encode(raw).decode()

    def inline(**part):
        return [{"role": "user", "content": [part, {"type": "text", "text": "q"}]}]

    rows = [
        {"prompt": "q", "image": "a b.png"},
        {"prompt": "<image>q", "images": [str(tmp_path / "a b.png")]},
        {"question": "q", "Images": '["a b.png"]'},
        {"prompt": "q", "image": address},
        {"prompt": inline(type="image"), "images": ["a b.png"]},
        {"messages": inline(type="image", image="a b.png")},
        {"messages": inline(type="image_url", image_url={"url": address})},
    ]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    table = [{"prompt": "q", "image": {"bytes": raw, "path": "gone.png"}}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table), tmp_path / "rows.parquet")
    found = [r for n in ("jsonl", "parquet") for r in read(data.load(f"{tmp_path}/rows.{n}"))]
    texts = [p if isinstance(p := row["prompt"], str) else p[0]["content"] for row in found]
    assert texts == [f"{images.picture(raw)}q"] * 8
    for row in found:  # As a stage writes it, and the next one reads it.
        assert attach(json.loads(json.dumps(row))) == row


def test_placeholders_take_the_images_in_order(tmp_path):
    files = kit.noise(tmp_path, (8, 8), (9, 9), (10, 10))
    a, b, c = map(images.picture, files)
    row = attach(
        {"prompt": "x<image>", "chosen": "<image>y", "rejected": "<image>", "images": files}
    )
    assert (row["prompt"], row["chosen"], row["rejected"]) == (f"x{a}", f"{b}y", f"{c}")
    assert reshown(row["prompt"], lambda _: [c]) == f"x{c}"
    assert attach({"prompt": "an <image> tag"}) == {"prompt": "an <image> tag"}
    for wrong, message in (
        ({"prompt": "<image>", "images": files}, r"3 image\(s\), but 1 <image>"),
        (row | {"images": files[1:]}, "not among its `images`"),
        ({"prompt": kit.user(None, "q")}, "no `images`"),
        ({"prompt": "q", "image": "https://example.org/a.png"}, "not downloaded"),
        ({"prompt": "q", "image": 7}, "path or bytes"),
    ):
        with pytest.raises(InputError, match=message):
            attach(wrong)


def test_a_video_is_its_evenly_spaced_frames(tmp_path):
    frames = [Image.new("RGB", (8, 8), (20 * n, 0, 0)) for n in range(12)]
    (folder := tmp_path / "clip").mkdir()
    for n, frame in enumerate(frames):
        frame.save(folder / f"frame{n}.png")
    (folder / "._frame0.png").write_bytes(b"macOS")
    frames[0].save(tmp_path / "clip.gif", save_all=True, append_images=frames[1:])
    for video in (str(folder), str(tmp_path / "clip.gif"), frames):
        (row,) = read([{"prompt": "q<video>", "video": video}], frames=3)
        reds = [own.open().getpixel((0, 0))[0] for own in images.pictures_in(markers(row))]
        assert reds == [40, 120, 200] and attach(json.loads(json.dumps(row))) == row
    with pytest.raises(InputError, match="Give its frames"):
        attach({"prompt": "q", "video": b"\0\0\0\x18ftypmp42"})


def test_no_image_is_on_both_sides_of_a_split(tmp_path):
    rows = [{"prompt": f"q{n % 2}", "image": f"{n // 2}.png"} for n in range(40)]
    (file := tmp_path / "rows.json").write_text(json.dumps(rows))
    train, held_out = (
        {row["image"] for row in data.load(str(file), held_out=0.25, part=part)}
        for part in ("train", "held_out")
    )
    assert (len(train), len(held_out)) == (15, 5) and not train & held_out


def test_an_image_that_changes_during_a_run_is_refused(tmp_path):
    flag().rotate(7).save(file := tmp_path / "a.png")
    picture = images.picture(file)
    flag().rotate(8).save(file)
    with pytest.raises(InputError, match="has changed"):
        picture.open()


@pytest.mark.slow
def test_tokens_carry_their_picture_to_another_host(qwen):
    chat = kit.opened(qwen).chat
    sent = pickle.dumps(chat.encode(marker := str(images.picture(flag().rotate(33)))))
    images._recent.clear(), gc.collect()
    assert not images.pictures_in(marker)
    tokens = pickle.loads(sent)
    images._recent.clear()
    assert chat.encode(marker) == tokens and min(tokens) < 0


def test_truncation_keeps_no_part_of_an_image():
    example = Example([1], [[2, -5, -6, -1, -1, 3]])
    assert [fit(example, limit)[0].completions for limit in (4, 7)] == [[[2]], example.completions]


@pytest.mark.parametrize("coordinates", ["auto", "original", "resized", 1000])
def test_coordinates_survive_resizing(qwen, coordinates):
    """The box is found in the pixels that the model is given, and stated in its coordinates."""
    (image := Image.new("RGB", (250, 90))).paste(RED, box := (50, 18, 150, 72))
    settings = ImageSettings(coordinates=coordinates)
    chat = kit.opened(qwen, prompts=PromptSettings(images=settings)).chat
    row = attach({"prompt": "q", "image": image}, settings, chat.frame)
    down, across = chat.imager.tiling(image.size).grid
    patches = chat.imager.patches(images.picture(image))[0]
    blocks = patches.reshape(down // 2, across // 2, 2, 2, 3, 2, 4, 4)[:, :, :, :, 0, 0]
    ys, xs = np.nonzero(blocks.transpose(0, 2, 4, 1, 3, 5).reshape(4 * down, 4 * across) > 0)
    shares = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) / (
        [4 * across, 4 * down] * 2
    )
    wanted = {"original": [250, 90], 1000: [1000, 1000]}.get(coordinates, [4 * across, 4 * down])
    assert row["image_frame"] == wanted and 4 * across < 100
    reply = str((shares * (wanted * 2)).round(1).tolist())
    assert rewards.box_iou(reply, box, row["image_size"], row["image_frame"]) > 0.9


def lines(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(file)


def test_images_inside_messages_survive_a_template_and_a_split(tmp_path):
    files = kit.noise(tmp_path, *[(8, 8)] * 4)
    parts = (
        [{"type": "image", "image": f"{n % 4}.png"}, {"type": "text", "text": "q"}]
        for n in range(12)
    )
    rows = [{"messages": [{"role": "user", "content": own}], "n": n} for n, own in enumerate(parts)]
    path = lines(tmp_path / "rows.jsonl", rows)
    for template in (None, "Q{n}"):
        sides = [
            {
                markers(attach(row))
                for row in data.load(path, template=template, held_out=0.5, part=p)
            }
            for p in ("train", "held_out")
        ]
        assert sorted([*sides[0], *sides[1]]) == sorted(str(images.picture(x)) for x in files)
    assert data.read(path)[0]["images"] == [str(files[0])]


def test_a_templates_image_is_the_picture_and_not_its_name(tmp_path):
    kit.noise(tmp_path, (8, 8))
    (file := tmp_path / "12:30.png").write_bytes((tmp_path / "0.png").read_bytes())
    path = lines(tmp_path / "rows.jsonl", [{"image": file.name, "q": "what"}])
    assert (
        attach(data.load(path, template="{q} {image}")[0])["prompt"]
        == f"what {images.picture(file)}"
    )


def test_a_new_prompt_shows_a_videos_frames_once(tmp_path):
    row = attach({"prompt": "a", "video": kit.noise(tmp_path, (8, 8), (8, 8))})
    assert markers(attach(row | {"prompt": "b"})) == markers(row)


def test_data_steps_know_images(tmp_path):
    first, second = map(str, kit.noise(tmp_path, (8, 8), (8, 8)))
    rows = [attach({"prompt": f"q{n // 2}", "image": (first, second)[n % 2]}) for n in range(8)]
    shuffled = [markers(attach(row)) for row in data.steps.shuffle_images(rows)]
    assert shuffled == [markers(row) for row in rows[::-1]]
    kept = data.steps.decontaminate(rows, lambda: [{"prompt": "q0", "image": first}])
    assert list(kept) == rows[1::2]
    text = f"one two {markers(rows[0])} three four five{markers(rows[1])}"
    damaged = corrupt(text, 1.0, random.Random(0))
    assert damaged != text and images.pictures_in(damaged) == images.pictures_in(text)
