"""Builds the peers and the floor programs into the user's cache, and says how to start them."""

import functools
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import BENCHES
from .checks import require

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "inquest-bench"
OLD_CLIENT = "3.9.1"  # Parallel Consumer is built for it, and stalls on 4.4.
PEER_CLASSES = {"streams": "Streams", "spring": "Spring", "java-loop": "Loop", "parallel-consumer": "Parallel"}


def peer(name: str, tuning: Sequence[str] = ()) -> list[str]:
    """Runs on the newest Temurin JDK at hand, or else on the default one."""
    java = max(map(str, Path("/usr/lib/jvm").glob("temurin-*/bin/java")), default="java")
    fastest = "-XX:+UseSerialGC -Xmx192m" if name == "java-loop" else "-XX:+UseParallelGC -Xmx512m"
    flags = os.environ.get("PEER_JAVA_FLAGS", fastest).split()
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    first = f"{CACHE}/kafka-clients-{OLD_CLIENT}.jar:" if name == "parallel-consumer" else ""
    return [java, *tuning, *flags, quiet, "-cp", first + _build_peers(), f"peers.{PEER_CLASSES[name]}"]


def floor(program: str) -> str:
    return str(_build_floor() / program)


@functools.cache
def _build_peers() -> str:
    jars, classes = CACHE / "jars", CACHE / "classes"
    classes.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(BENCHES / "peers/pom.xml", CACHE / "pom.xml")
    maven = ("mvn", "-q", "-B", "-f", CACHE / "pom.xml")
    old_client = f"org.apache.kafka:kafka-clients:{OLD_CLIENT}"
    _build(*maven, "dependency:copy-dependencies", f"-DoutputDirectory={jars}")
    _build(*maven, "dependency:copy", f"-Dartifact={old_client}", f"-DoutputDirectory={CACHE}")
    _build("javac", "-cp", f"{jars}/*", "-d", classes, *(BENCHES / "peers").rglob("*.java"))
    return f"{classes}:{jars}/*"


@functools.cache
def _build_floor() -> Path:
    manifest, target = BENCHES / "floor/Cargo.toml", CACHE / "floor"
    _build("cargo", "build", "-q", "--release", "--locked", "--manifest-path", manifest, "--target-dir", target)
    return target / "release"


def _build(tool: str, *arguments: str | Path) -> None:
    require(shutil.which(tool), f"{tool} was not found: the benchmarks need Rust, Maven and a JDK (17 or later)")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{tool} failed:\n{done.stdout}{done.stderr}")
