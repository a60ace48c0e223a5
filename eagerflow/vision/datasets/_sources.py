"""Where data sets are published, and getting their files into place."""

from __future__ import annotations

import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

from eagerflow.hub._download import fetch
from eagerflow.vision.datasets.idx import DataError

# Under each address, files with their MD5 where one is published.
_PUBLISHED = {
    "https://data.caltech.edu/records/mzrjq-6wc02/files/": {
        "caltech-101.zip": "3138e1922a9193bfa496528edbbc45d0",
    },
    "https://data.caltech.edu/records/nyy15-4j048/files/": {
        "256_ObjectCategories.tar": "67b4f42ca05d46448c6bb8ecd2220f6d",
    },
    "https://dl.fbaipublicfiles.com/clevr/": {
        "CLEVR_v1.0.zip": "b11922020e72d0cd9154779b2d3d07d2",
    },
    "https://openaipublic.azureedge.net/clip/data/": {
        "country211.tgz": "84988d7644798601126c29e9877aab6a",
        "rendered-sst2.tgz": "2384d08e9dcfa4bd55b324e610496ee5",
    },
    "https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/": {
        "EuroSAT.zip": "c8fa014336c82ac7804f0398fcb19387",
    },
    "https://www.robots.ox.ac.uk/~vgg/data/": {
        "dtd/download/dtd-r1.0.1.tar.gz": "fff73e5086ae6bdbea199a49dfb8a4c1",
        "fgvc-aircraft/archives/fgvc-aircraft-2013b.tar.gz": "",
        "flowers/102/102flowers.tgz": "52808999861908f626f3c1f4e79d11fa",
        "flowers/102/imagelabels.mat": "e0620be6f572b9609742df49c70aed4d",
        "flowers/102/setid.mat": "a5357ecc9cb78c4bef273ce3793fc85c",
        "pets/data/images.tar.gz": "5c4f3ee8e5d25df40f4fd59a7f44e54c",
        "pets/data/annotations.tar.gz": "95a8c909bbe2e81eed6a22bccdf3f68f",
    },
    "http://data.vision.ee.ethz.ch/cvl/": {
        "food-101.tar.gz": "85eeb15f3717b99a5da872d97d918f87",
    },
    "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370/": {
        "GTSRB-Training_fixed.zip": "513f3c79a4c5141765e10e952eaa2478",
        "GTSRB_Final_Test_Images.zip": "c7e4e6327067d32654124b0fe9e82185",
        "GTSRB_Final_Test_GT.zip": "fe31e9c9270bbcd7b84b7f21a9d9d9e5",
    },
    "https://s3.amazonaws.com/fast-ai-imageclas/": {
        "imagenette2.tgz": "fe2fc210e6bb7c5664d602c3cd71e612",
        "imagenette2-320.tgz": "3df6f0d01a2c9592104656642f5e78a3",
        "imagenette2-160.tgz": "e793b78cc4c9e9a4ccc0c1155377a412",
    },
    "https://s3.eu-central-1.amazonaws.com/avg-kitti/": {
        "data_object_image_2.zip": "",
        "data_object_label_2.zip": "",
    },
    "http://www.cs.toronto.edu/~nitish/unsupervised_video/": {
        "mnist_test_seq.npy": "be083ec986bfe91a449d63653c411eb2",
    },
    "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/": {
        "images_background.zip": "68d2efa1b9178cc56df9314c21c6e718",
        "images_evaluation.zip": "6b91aef0f799c5bb55b94e3f2daec811",
    },
    "http://archive.ics.uci.edu/ml/machine-learning-databases/semeion/": {
        "semeion.data": "cb545d371d2ce14ec121470795a77432",
    },
    "http://ai.stanford.edu/~acoates/stl10/": {
        "stl10_binary.tar.gz": "91f7769df0f17e558f3565bffb0c7dfb",
    },
    "http://vision.princeton.edu/projects/2010/SUN/": {
        "SUN397.tar.gz": "8ca2778205c41d23104230ba66911c7a",
    },
    "http://ufldl.stanford.edu/housenumbers/": {
        "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
        "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
        "extra_32x32.mat": "a93ce644f1a588dc4d68dda5feec44a7",
    },
    "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/": {
        "usps.bz2": "ec16c51db3855ca6c91edd34d0e9b197",
        "usps.t.bz2": "8ea070ee2aca1ac39742fdd1ef5ed118",
    },
    "https://biometrics.nist.gov/cs_links/EMNIST/": {
        "gzip.zip": "58c8d27c78d21e728a6bc7b3cc06412e",
    },
    "https://thor.robots.ox.ac.uk/pascal/VOC/": {
        "voc2012/VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd",
        "voc2011/VOCtrainval_25-May-2011.tar": "6c3384ef61512963050cb5d687e5bf1e",
        "voc2010/VOCtrainval_03-May-2010.tar": "da459979d0c395079b5c75ee67908abb",
        "voc2009/VOCtrainval_11-May-2009.tar": "a3e00b113cfcfebf17e343f59da3caa1",
        "voc2008/VOCtrainval_14-Jul-2008.tar": "2629fa636546599198acfcfbfcf1904a",
        "voc2007/VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
        "voc2007/VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
    },
}
SOURCES = {
    path.rpartition("/")[2]: (address + path, md5)
    for address, files in _PUBLISHED.items()
    for path, md5 in files.items()
}


def _merge(source: Path, target: Path) -> None:
    for each in source.iterdir():
        if each.is_dir() and (target / each.name).is_dir():
            _merge(each, target / each.name)
        else:
            os.replace(each, target / each.name)


def unpack(archive: Path, into: Path) -> None:
    """Nothing appears until all has been read, and nothing lands outside the folder."""
    with tempfile.TemporaryDirectory(dir=into, prefix=".unpacking") as scratch:
        try:
            if archive.suffix == ".zip":
                with zipfile.ZipFile(archive) as zipped:
                    zipped.extractall(scratch)
            else:
                shutil.unpack_archive(archive, scratch, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, shutil.ReadError, EOFError) as error:
            raise DataError(
                f"{archive} cannot be unpacked ({error}); remove it and download it again"
            ) from None
        _merge(Path(scratch), into)


def obtained(folder: str | Path, needed: str, download: bool = False, *files: str) -> Path:
    """`folder/needed`. If that is missing, `download` fetches these files there, and unpacks the archives."""
    path = Path(folder, needed)
    for name in files if download and not path.exists() else ():
        url, md5 = SOURCES[name]
        fetch([url], Path(folder, name), "md5", md5)
        if name.endswith((".tar", ".tar.gz", ".tgz", ".zip")):
            unpack(Path(folder, name), Path(folder))
    if not path.exists():
        remedy = "download=True fetches it" if files else "get it from its publisher, and unpack it there"
        raise DataError(f"Dataset not found: there is no {path}; {remedy}")
    return path
