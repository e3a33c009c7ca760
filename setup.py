"""Package list. The top-level ``configs`` folder is installed as ``mmext/configs``."""

from setuptools import find_namespace_packages, find_packages, setup

config_folders = [f"mmext.configs.{name}" for name in find_namespace_packages("configs")]

setup(
    packages=[
        *find_packages(include=["mmext*"]),
        "mmext.configs",
        *(name for name in config_folders if "__pycache__" not in name),
    ],
    package_dir={"mmext.configs": "configs"},
    package_data={
        "": ["py.typed", "metafile.yml"],
        "mmext_app.studio": ["*.css", "*.html", "*.js"],
    },
)
