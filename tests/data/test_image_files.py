"""Folders and lists of images."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from netconf.config.errors import InputError
from netconf.data import listing
from netconf.data.source import shared_file_count
from tests.jobs import empty_working_folder, open_trainer, write_net  # noqa: F401
from tests.support.image_files import data_layer, loaded, noise, save, write_classes

SET = 'path: "set" shape: [3, 4, 4]'


@pytest.fixture(params=["kept", "streamed"])
def _kept_or_streamed(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr("netconf.data.images.source._KEPT_BYTES", 0)


@pytest.mark.usefixtures("_kept_or_streamed")
def test_every_kind_of_image_gives_its_colours(caplog):
    grey = Image.new("L", (5, 9), 200)
    kinds = {
        "grey.PNG": grey,
        "colour.Jpeg": grey.convert("RGB"),
        "alpha.png": grey.convert("RGBA"),
        "grey alpha.png": grey.convert("LA"),
        "palette.gif": grey.convert("P"),
        "inks.jpg": grey.convert("CMYK"),
        "deep.png": np.full((7, 3), 200 * 257, np.uint16),
        "deep.tif": np.full((7, 3), 200 * 257, np.uint16),
        "more/inner.bmp": grey,
    }
    for name, image in kinds.items():
        save(f"set/b/{name}", image)
    save("set/a/no ending", grey, format="PNG")
    for stray in ["set/a/notes.txt", "set/a/._x.png", "set/a/Thumbs.db", "set/.git/x.png", "set/empty/.keep"]:
        Path(stray).parent.mkdir(exist_ok=True)
        Path(stray).write_text("text")
    Path("set/a/circle").symlink_to("..")
    with caplog.at_level(logging.INFO):
        source, data, labels = loaded(SET)
    assert source.class_names == ["a", "b"] and labels.tolist() == [0] + [1] * 9
    assert source.record_name(0) == "set/a/no ending"
    np.testing.assert_array_equal(data, np.full((10, 3, 4, 4), 200))
    assert "not images (1): 'set/a/notes.txt'" in caplog.text and "not classes: 'empty'" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("ending", ["jpg", "png", "tif"])
def test_photographs_are_set_upright(orientation, ending):
    (exif := Image.Exif())[0x0112] = orientation
    save(path := f"set/a/x.{ending}", noise(6, 10, 3), exif=exif)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(path)))
    np.testing.assert_array_equal(loaded('path: "set"')[1][0], upright.transpose(2, 0, 1))


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "NEAREST"])
def test_resizing_is_pillows(method):
    save("set/a/x.png", pixels := noise(20, 40, 3))
    image, resample = Image.fromarray(pixels), Image.Resampling[method]
    squashed = loaded(f'path: "set" shape: [3, 8, 6] interpolation: {method}')[1][0]
    np.testing.assert_array_equal(squashed.transpose(1, 2, 0), image.resize((6, 8), resample))
    centre = loaded(f'path: "set" resize_shorter: 10 crop_size: 8 interpolation: {method}', "test")[1][0]
    np.testing.assert_array_equal(centre.transpose(1, 2, 0), np.asarray(image.resize((20, 10), resample))[1:9, 6:14])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_large_jpeg_that_is_decoded_small_keeps_its_pixels(orientation):
    (exif := Image.Exif())[0x0112] = orientation
    save("set/a/x.jpg", Image.fromarray(noise(5, 7, 3)).resize((697, 497), Image.Resampling.BICUBIC), exif=exif)
    whole = ImageOps.exif_transpose(Image.open("set/a/x.jpg")).resize((16, 16), Image.Resampling.BILINEAR)
    small = loaded('path: "set" shape: [3, 16, 16]')[1][0].transpose(1, 2, 0)
    assert 0 < np.abs(small.astype(int) - whole).max() <= 4


@pytest.mark.usefixtures("_kept_or_streamed")
def test_all_unreadable_files_are_named_before_the_first_batch(caplog):
    write_classes("set", each=4)
    bad = [Path("set/cat/0.png"), Path("set/dog/1.JPG"), Path("set/emu/2.png"), Path("set/emu/3.JPG")]
    for path, length in zip(bad, [0, -30, -40, 3]):
        path.write_bytes(path.read_bytes()[:length])
    for _ in ("with the first file bad", "and with it good"):
        with pytest.raises(InputError, match=f"{len(bad)} of 1[12] images") as caught:
            data_layer(SET).load()
        assert all(str(path) in problem for path, problem in zip(bad, caught.value.problems))
        bad.pop(0).unlink()
    with caplog.at_level(logging.INFO):
        source, _, labels = loaded(f"{SET} skip_unreadable: true")
    assert source.count == 8 and np.bincount(labels.astype(int)).tolist() == [3, 3, 2]
    assert "Leaving out 2 of 10 images" in caplog.text and "set/emu/2.png" in caplog.text


@pytest.mark.usefixtures("_kept_or_streamed")
def test_mixed_sizes_ask_for_a_shape():
    write_classes("set")
    with pytest.raises(InputError, match=r"write shape: \[3, height, width\].*new_height and new_width") as caught:
        data_layer('path: "set"').load()
    assert len(caught.value.problems) == 1


@pytest.mark.usefixtures("_kept_or_streamed")
def test_an_upright_image_among_wide_ones_is_found_before_training():
    save("set/a.png", noise(4, 6))
    save("set/b.png", noise(6, 4))
    with pytest.raises(InputError, match="expected 4 x 6 pixels, found 6 x 4"):
        data_layer('path: "set"').load()


@pytest.mark.usefixtures("_kept_or_streamed")
def test_files_that_two_sources_share_are_counted():
    write_classes("set", each=2)
    write_classes("other", each=2, seed=1)  # the same names
    Path("copy.png").write_bytes(Path("set/dog/0.png").read_bytes())
    Path("list").write_text("./set/cat/0.png 0\ncopy.png 1\nother/cat/0.png 0")

    def shared(fields, phase="test", whole=SET):
        return shared_file_count(data_layer(fields, phase).source, data_layer(whole).source)

    assert shared('path: "list" shape: [1, 2, 2]') == 2
    assert shared('path: "other" shape: [3, 4, 4]') == 0
    assert shared(f"{SET} holdout: 0.5", whole=f"{SET} holdout: 0.5") == 0
    assert shared(SET, whole=f"{SET} holdout: 0.5") == 3
    assert shared('dataset: "fashion-mnist-mini"') is None


def test_a_list_of_missing_files_searches_for_only_the_first(monkeypatch):
    searches = []
    monkeypatch.setattr(listing, "suggest_file", lambda paths: searches.append(paths) or "; did you mean")
    Path("list").write_text("".join(f"{i}.png 0\n" for i in range(50)))
    with pytest.raises(InputError, match=r"(?s)'0.png'[^\n]*did you mean.*50 of 50 images"):
        loaded('path: "list"')
    assert len(searches) == 1


def test_many_numbers_before_a_word_are_refused_without_backtracking():
    save("a.png", noise(2, 2))
    Path("list").write_text("a.png," + "123," * 60 + "cat")
    with pytest.raises(InputError, match="expected a path and then a class"):
        loaded('path: "list"')


def test_the_folder_above_the_parts_is_not_taken_for_classes():
    write_classes("set/test", each=1)
    write_classes("set/train", each=1)
    with pytest.raises(InputError, match="such as 'set/train'"):
        loaded(SET)


def test_numbered_folders_go_by_value():
    write_classes("set", ["10", "2", "1"], each=1)
    assert loaded(SET)[0].class_names == ["1", "2", "10"]


def labels_in_testing(train="train", test="test"):
    layers = "".join(
        f'layer {{ name: "data" type: kRecordInput include: {phase} store_conf {{ path: "{path}" {size} }} }}'
        for phase, path, size in [("kTrain", train, "batchsize: 1 shape: [3, 4, 4]"), ("kTest", test, "batchsize: 1")]
    )
    source = open_trainer(path=write_net(layers))._evaluators["test"].graph.data_layers[0].source
    return source.class_names, source.labels.tolist()


def test_classes_are_matched_by_name():
    write_classes("train", each=1)
    write_classes("test", ["EMU", "dog"], each=1)
    assert labels_in_testing() == (["cat", "dog", "emu"], [2, 1])
    Path("list").write_text("test/dog/0.png emu\ntest/dog/0.png cat")
    assert labels_in_testing(test="list")[1] == [2, 0]
    write_classes("test", ["dogs"], each=1)
    with pytest.raises(InputError, match=r"test/dogs/0.png.* found 'dogs'; did you mean 'dog'"):
        labels_in_testing()


def test_written_names_set_the_order():
    write_classes("set", each=1)
    Path("names").write_bytes(b"\xef\xbb\xbfemu\r\nfox\r\ncat\r\ndog\r\n\r\n")
    assert loaded(f'{SET} class_names_file: "names"')[2].tolist() == [2, 3, 0]


@pytest.mark.parametrize(
    "text",
    [
        "a, 1.png big cat\nb.png dog",
        '\ufefffile,label\r\n"a, 1.png","big cat"\r\n,\r\nb.png,dog\r\n',
        "My photos\n\nfile;label;\na, 1.png;big cat;\nb.png; dog ;",
        "Label;file\nbig cat;a, 1.png\ndog;b.png",
        'file,notes,class\n"a, 1.png",blurred,big cat\nb.png,,dog',
        "# made by hand\na, 1.png\tbig cat\n.\\b.png\tdog",
    ],
)
def test_lists_with_text_labels(text):
    save("a, 1.png", noise(4, 4))
    save("b.png", noise(4, 4))
    Path("set").write_text(text, newline="")
    source, _, labels = loaded(SET)
    assert source.class_names == ["big cat", "dog"] and labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.png 0.5\na.png -2e1", [0.5, -20]),
        ("a.png 1 2.5\na.png,3,4", [[1, 2.5], [3, 4]]),
        ("a.png 1 2\na.png 3", "line 2 .* expected 2 labels"),
        ("a.png;1\na.png;2,5", "line 2 .* found '2,5'"),
        ("a.png;0,5\na.png;2,5", "line 1 .* found '0,5'"),
        ("a.png,1\na.png,", "line 2 .* expected a path and then"),
        ("a.png,cat,train", "line 1 .* expected a path and then"),
        ("cat,a.png", "line 1 .* expected a file that exists first"),
        ("a.png cat\na.png dog\na.png CAT", [0, 1, 0]),
        ("a.png 1e99", "line 1 .* finite"),
    ],
)
def test_lists_with_numbers_or_faults(text, expected):
    save("a.png", noise(4, 4))
    Path("set").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            loaded(SET)
    else:
        assert loaded(SET)[2].tolist() == expected


@pytest.mark.parametrize("fields", ['path: "photos" label_path: "masks"', 'path: "list"'])
@pytest.mark.parametrize("moves", ["", "crop_size: 4 mirror: true", "pad: 0 flip: true", "random_resized_crop: true"])
def test_label_images_move_with_their_images(fields, moves):
    for i in range(3):
        classes = noise(6 + i, 9, seed=i) % 5
        save(f"photos/{i}.bmp", classes * 50)
        (mask := Image.fromarray(classes, "P")).putpalette(noise(15).tolist())
        save(f"masks/{i}.png", mask)
    Path("list").write_text("".join(f"photos/{i}.bmp masks/{i}.png\n" for i in range(3)))
    layer = data_layer(f"{fields} {moves} channels: 1 resize: [5, 7] interpolation: NEAREST", batch=12)
    data, labels = layer.batches.next()
    assert labels.shape == layer.outputs[0].labels.shape and labels.any()
    np.testing.assert_array_equal(data[:, 0], labels * 50)


@pytest.mark.parametrize(
    ("name", "mask", "message"),
    [("b", noise(4, 4), "found none for 'set/a.png'"), ("a", noise(4, 5), "size of"), ("a", noise(4, 4, 3), "colours")],
)
def test_a_bad_label_image(name, mask, message):
    save("set/a.png", noise(4, 4))
    save(f"masks/{name}.png", mask)
    with pytest.raises(InputError, match=message):
        loaded(f'{SET} label_path: "masks"')
