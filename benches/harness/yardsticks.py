"""Builds the peers and the floor programs into the user's cache, and says how to start them."""

import functools
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import BENCHES
from .checks import require
from .formats import PROTOBUF, Format

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "inquest-bench"
OLD_CLIENT = "3.9.1"  # Parallel Consumer is built for it, and stalls on 4.4.
PROTOC = "4.37.1"
KCAT_TUNING = ("fetch.wait.max.ms=10", "queued.min.messages=10000000", "queued.max.messages.kbytes=2097151")
PEER_CLASSES = {"streams": "Streams", "spring": "Spring", "java-loop": "Loop", "parallel-consumer": "Parallel"}


def peer(name: str, tuning: Sequence[str] = ()) -> list[str]:
    """Runs on the newest Temurin JDK at hand, or else on the default one."""
    java = max(map(str, Path("/usr/lib/jvm").glob("temurin-*/bin/java")), default="java")
    fastest = "-XX:+UseSerialGC -Xmx192m" if name == "java-loop" else "-XX:+UseParallelGC -Xmx512m"
    flags = os.environ.get("PEER_JAVA_FLAGS", fastest).split()
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    first = f"{CACHE}/kafka-clients-{OLD_CLIENT}.jar:" if name == "parallel-consumer" else ""
    return [java, *tuning, *flags, quiet, "-cp", first + _build_peers(), f"peers.{PEER_CLASSES[name]}"]


def schema(form: Format) -> str:
    """The file that a peer reads. Google's library cannot parse a .proto, so it gets the descriptors."""
    return str(_build_descriptors() if form is PROTOBUF else form.schema)


def floor(program: str) -> str:
    return str(_build_floor() / program)


def require_kcat() -> None:
    require(shutil.which("kcat"), "kcat was not found: install it")


def kcat(address: str, topic: str) -> None:
    """Prints a topic's headers and values once, to nowhere."""
    command = ["kcat", "-C", "-e", "-q", "-b", address, "-t", topic, "-f", "%h%s\n"]
    subprocess.run([*command, *(f"-X{it}" for it in KCAT_TUNING)], stdout=subprocess.DEVNULL, check=True)


@functools.cache
def _build_peers() -> str:
    jars, classes = CACHE / "jars", CACHE / "classes"
    shutil.rmtree(jars, ignore_errors=True)  # an older pom's jars would shadow this one's
    _maven("dependency:copy-dependencies", f"-DoutputDirectory={jars}")
    _fetch(f"org.apache.kafka:kafka-clients:{OLD_CLIENT}")
    _build("javac", "-cp", f"{jars}/*", "-d", classes, *(BENCHES / "peers").rglob("*.java"))
    return f"{classes}:{jars}/*"


@functools.cache
def _build_descriptors() -> Path:
    system = f"linux-{platform.machine().replace('aarch64', 'aarch_64')}"
    protoc, descriptors = CACHE / f"protoc-{PROTOC}-{system}.exe", CACHE / "order.binpb"
    _fetch(f"com.google.protobuf:protoc:{PROTOC}:exe:{system}")
    protoc.chmod(0o755)
    _build(str(protoc), f"--proto_path={BENCHES}", f"--descriptor_set_out={descriptors}", PROTOBUF.schema)
    return descriptors


@functools.cache
def _build_floor() -> Path:
    manifest, target = BENCHES / "floor/Cargo.toml", CACHE / "floor"
    _build("cargo", "build", "-q", "--release", "--locked", "--manifest-path", manifest, "--target-dir", target)
    return target / "release"


def _fetch(artifact: str) -> None:
    _maven("dependency:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={CACHE}")


def _maven(*arguments: str) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(BENCHES / "peers/pom.xml", CACHE / "pom.xml")
    _build("mvn", "-q", "-B", "-f", CACHE / "pom.xml", *arguments)


def _build(tool: str, *arguments: str | Path) -> None:
    require(shutil.which(tool), f"{tool} was not found: the benchmarks need Rust, Maven and a JDK (17 or later)")
    done = subprocess.run([tool, *arguments], capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{tool} failed:\n{done.stdout}{done.stderr}")
