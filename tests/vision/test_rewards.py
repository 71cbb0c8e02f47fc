import contextlib
import itertools

import numpy as np
import pytest
from PIL import Image

from rlx import InputError, chain, data, envs, rewards, score, use
from rlx.config import Component, parse
from rlx.data import images
from rlx.envs import image_tools
from rlx.rewards.boxes import overlaps
from rlx.run.rating.opening import open_rater
from tests import pairs

BOX = [0, 0, 100, 40]


def pixels(box):
    (grid := np.zeros((20, 20), bool))[box[1] : box[3], box[0] : box[2]] = True
    return grid


def some_boxes(rng, count):
    corners = rng.integers(10, size=(count, 2))
    return np.hstack([corners, corners + rng.integers(3, 10, size=(count, 2))])


def test_overlap_is_that_of_the_pixels():
    for a, b in some_boxes(np.random.default_rng(0), 60).reshape(-1, 2, 4).tolist():
        wanted = (pixels(a) & pixels(b)).sum() / (pixels(a) | pixels(b)).sum()
        assert rewards.box_iou(f"It is at {a}.", b) == pytest.approx(wanted)
        assert rewards.mask_iou(str(a), Image.fromarray(pixels(b))) == pytest.approx(wanted)


def test_matching_finds_the_most_pairs():
    rng = np.random.default_rng(1)
    for _ in range(40):
        given, true = some_boxes(rng, 4), some_boxes(rng, 3)
        fits = overlaps(given, true) >= 0.2
        most = max(fits[order, range(3)].sum() for order in itertools.permutations(range(4), 3))
        found = rewards.matched_boxes(str(given.tolist()), true.tolist(), threshold=0.2)
        assert found == pytest.approx(2 * most / 7)


@pytest.mark.parametrize(
    ("reply", "wanted"),
    [
        ('{"bbox_2d": [0, 0, 100.0, 40], "label": "x"}', 1),
        ("<|box_start|>(0,0),(100,40)<|box_end|>", 1),
        ("<think>[5,5,6,6]?</think><answer>[0,0,100,40]</answer>", 1),
        ("[0,0,100,40] or [200,200,300,300]", 0),
        ("[100,40,0,0]", 0),
        ("<think>[0,0,100,40]", 0),
        ("[" + "9" * 5000 + ",0,1,1]", 0),
        ("", 0),
    ],
    ids=range(8),
)
def test_replies(reply, wanted):
    assert rewards.box_iou(reply, BOX) == wanted


def test_points_gaussians_and_intervals():
    assert [rewards.point_in_box(x, BOX) for x in ("(5, 5)", "[90,0,130,9]", "[1,1] [1,99]")] == [
        1,
        0,
        0,
    ]
    for reply, wanted in (("[25,0,125,40]", (0.8825, 0.9692)), ("[25,10,75,30]", (1, 0.8))):
        found = [rewards.gaussian_box(reply, BOX, coverage=share) for share in (0, 1)]
        assert found == pytest.approx(wanted, abs=1e-4)
    assert rewards.gaussian_box("[50,20,50,20]", BOX) == 0
    assert rewards.interval_iou("[(0, 8)]", [4, 12]) == pytest.approx(1 / 3)
    assert rewards.interval_iou("[0,3] [2,4] [9,8]", "[[0,2],[3,5]]") == pytest.approx(3 / 5)
    assert rewards.interval_iou("never", [[0, 1]]) == 0


def test_precision_and_recall():
    true = [[10 * n, 0, 10 * n + 9, 9] for n in range(4)]
    reply = str([*true[:2], true[0]])
    assert rewards.matched_boxes(reply, true, precision=0.5) == pytest.approx(0.5833, abs=1e-4)
    assert [rewards.matched_boxes(x, []) for x in ("[]", "", reply)] == [1, 0, 0]


def test_a_polygon_is_scaled_onto_its_mask():
    reply, square = "[[0,0],[1000,0],[0,1000]]", [[0, 0], [200, 0], [200, 100], [0, 100]]
    assert rewards.mask_iou(reply, square, [200, 100], [1000, 1000]) == pytest.approx(0.5, abs=0.01)
    with pytest.raises(InputError, match=r"the mask is \(20, 20\)"):
        rewards.mask_iou(reply, Image.fromarray(pixels([0, 0, 5, 5])), [200, 100])


def test_table_similarity():
    assert rewards.table_similarity("| 12 | b |", [["10", "b"]]) == 0.875
    html = "<table><thead><tr><th>a</th><th>b|c</th></tr></thead><TR><td> 1 <td>&amp;</table>"
    assert rewards.table_similarity("Here:\n|a|b\\|c|\n|---|:--:|\n|1|&|", html) == 1
    assert rewards.table_similarity('{"columns": ["a", "b|c"], "rows": [[1, "&"]]}', html) == 1
    assert rewards.table_similarity("|a|b\\|c|", html) == pytest.approx(1 - 3 / 7)
    assert rewards.table_similarity(
        html.replace("<td>&", "<td colspan=2>&"), html
    ) == pytest.approx(6 / 7)
    assert [rewards.table_similarity(x, html) for x in ("no table", "|a|\n" * 9999)] == [0, 0]


def test_chart_data():
    true = [["year", "Apples", "Pears"], ["2018", 100, 50], ["2019", "1,000", 0]]
    assert rewards.chart_data("|y|pears|apple|\n|2019|0|1040|\n|2018|50|100|", true) == 1
    assert rewards.chart_data("|y|Apples|\n|2018|106|\n|2019|1000|\n|2019|1000|", true) == 2 / 7
    assert rewards.chart_data("|y|Apples|\n|2017|100|", true) == rewards.chart_data("", true) == 0


def test_rlx_score_takes_them_by_name_and_refuses_a_bad_truth(tmp_path):
    rows = [
        {
            "completion": "[0,0,500,400]",
            "box": BOX,
            "image_size": [100, 100],
            "image_frame": [1000, 1000],
        }
    ]
    file = pairs.write(tmp_path / "rows.jsonl", [*rows, rows[0] | {"box": [9, 9, 1, 1]}])
    good, bad = score("box_iou", file, workers=0)
    assert good["reward"] == 0.5 and bad["reward"] is None and "with an area" in bad["reason"]


def workspace(image, **columns):
    tools = chain(
        *(getattr(image_tools, n) for n in ("crop", "rotate", "flip", "draw", "select_frames"))
    )
    world = parse(Component, use(envs.ImageTools, tools=tools))()
    world.reset({"prompt": "q", "image": image, **columns}, 0)
    return world


def act(world, call):
    step = world.step(f"<tool_call>{call}</tool_call>")
    return step, [own.open() for own in images.pictures_in(step.observation[0])]


def test_a_chain_of_tools_knows_where_it_is_in_the_original():
    original = np.random.default_rng(0).integers(256, size=(20, 40, 3), dtype=np.uint8)
    world = workspace(original)
    assert (np.array(act(world, "rotate(degrees=90)")[1][0]) == np.rot90(original, -1)).all()
    flipped = act(world, "flip(direction='vertical', image=2)")[1][0]
    assert (np.array(flipped) == np.rot90(original, -1)[::-1]).all()
    step, (zoomed,) = act(world, "crop(box=[0, 0, 10, 20], image=3)")
    assert zoomed.size == (20, 40) and step.info["views"][0]["box"] == [20, 10, 40, 20]
    step, (marked,) = act(world, "draw(shape='points', points=[[4, 8]], image=4)")
    assert marked.getpixel((4, 8)) == (255, 0, 0) and step.info["views"][0]["drawn"] == [[36, 18]]
    for degrees in (90, 180, 270):
        act(turned := workspace(original), f"rotate(degrees={degrees})")
        x, y, _ = turned.workspace[2].to_origin @ [3.5, 5.5, 1]
        assert turned.workspace[2].picture.open().getpixel((3, 5)) == (*original[int(y), int(x)],)


def test_frames_are_selected_and_bad_calls_are_errors():
    frames = [Image.new("RGB", (8, 8), (n, 0, 0)) for n in range(20)]
    world = workspace(None, video=frames, image_frame=[1000, 1000])
    assert [x.getpixel((0, 0))[0] for x in act(world, "select_frames(frames=[20, 2])")[1]] == [
        19,
        1,
    ]
    assert act(world, "crop(box=[0, 0, 500, 250])")[0].info["views"][0]["box"] == [0, 0, 4, 2]
    for call in (
        "crop(box=[5,5,1,1])",
        "crop(box=[1,2])",
        "rotate(degrees=45)",
        "rotate(degrees=90, image=99)",
        "select_frames(frames=[21])",
    ):
        step, shown = act(world, call)
        assert step.failed_calls == 1 and not shown and step.observation[0].startswith("Error")
    assert len(world.fork().workspace.views) == len(world.workspace.views) == 11
    assert world.fork().workspace.views is not world.workspace.views


@pytest.mark.parametrize("kind", ["transparent.png", "lossy.jpg", "deep.png"])
def test_a_mask_reads_alike_however_it_is_saved(tmp_path, kind):
    inside = pixels([3, 5, 12, 14])
    image = {
        "transparent.png": np.stack([0 * inside] * 3 + [255 * inside], -1).astype("u1"),
        "lossy.jpg": (255 * inside).astype("u1"),
        "deep.png": inside.astype("u2"),
    }[kind]
    Image.fromarray(image).save(tmp_path / kind)
    assert rewards.mask_iou("[3,5,12,14]", str(tmp_path / kind)) == 1
    assert rewards.mask_iou("(3,5),(12,9), (3,9),(12,14)", str(tmp_path / kind)) == 1


def test_a_stray_point_and_swapped_labels_earn_nothing():
    assert rewards.point_in_box("[0,0,100,40] (500, 500)", BOX) == 0
    table = [["x", "y"], ["Group A", 1], ["Group B", 2]]
    assert rewards.chart_data("x|y\nGroup A|2\nGroup B|1", table) == 0
    assert rewards.chart_data("x|y\ngroup b|2\nGrop A|1", table) == 1


def test_scoring_and_the_audit_read_coordinates_as_the_config_does(tmp_path):
    Image.new("RGB", (32, 32)).save(tmp_path / "0.png")
    row = {"image": "0.png", "box": [8, 8, 16, 16], "completion": "[2,2,4,4]"}
    file = pairs.write(tmp_path / "rows.jsonl", [row])
    assert [own["reward"] for own in score("tiny_vlm:boxes", file, workers=0)] == [1]
    assert [own["reward"] for own in score("box_iou", file, workers=0)] == [0]
    with contextlib.ExitStack() as cleanup:
        rater = open_rater("tiny_vlm:boxes", cleanup)
        assert rater(data.read(file), [["[2,2,4,4]", "[2,2,4,6]"]]).total.tolist() == [[1, 0.5]]
