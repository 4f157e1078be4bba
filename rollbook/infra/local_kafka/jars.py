"""Finds what a local broker runs on: Java, and Apache Kafka's jars from $KAFKA_HOME or a per-user cache."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from rollbook.schemas.errors import ConfigurationError
from rollbook.schemas.secrets import environment_without_secrets

logger = logging.getLogger(__name__)

# From 4.3.0 to 4.4.0, a transaction that ends while its partition has no leader stays open there (KAFKA-20734).
KAFKA_VERSION = "4.2.2"
# For data that it may have formatted, which no older Kafka opens.
FORMER_KAFKA_VERSION = "4.3.1"
_OLDEST_KAFKA = 4
_OLDEST_JAVA = 17
_MAVEN_TIMEOUT_S = 900
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
_GET_JAVA = f"Install Java {_OLDEST_JAVA} or newer (Debian: apt install default-jre-headless), or set JAVA_HOME to one."
_UNPACKED_KAFKA = f"set KAFKA_HOME to an unpacked binary release of Apache Kafka {_OLDEST_KAFKA}"

# Kafka's own pom names no logging back end, and without one a failed start says nothing.
_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rollbook</groupId>
  <artifactId>local-kafka</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>{version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.logging.log4j</groupId>
      <artifactId>log4j-slf4j-impl</artifactId>
      <version>2.25.4</version>
    </dependency>
  </dependencies>
</project>
"""


def missing_requirement() -> str | None:
    """Why no local broker can start on this machine and what to do, or None. Downloads nothing."""
    try:
        find_java()
        if _installed_jars(KAFKA_VERSION) is None:
            _find_maven()
    except ConfigurationError as error:
        return str(error)
    return None


def find_java() -> Path:
    """$JAVA_HOME's java, else the one on PATH, as Kafka's own scripts choose."""
    home = os.environ.get("JAVA_HOME")
    found = shutil.which("java", path=Path(home, "bin") if home else None)
    if found is None:
        where = f"JAVA_HOME ({home}) has no bin/java" if home else "there is no java on PATH"
        raise ConfigurationError(f"A local Kafka broker needs Java, and {where}. {_GET_JAVA}")
    try:
        answer = subprocess.run(
            [found, "-version"], capture_output=True, text=True, errors="replace", env=java_environment(), timeout=60
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigurationError(f"{found} does not run: {error}. {_GET_JAVA}") from None
    version = re.search(r'version "((\d+)[^"]*)"', answer.stderr + answer.stdout)
    if version is None:
        raise ConfigurationError(f"{found} reports no version: {answer.stderr.strip()!r}. {_GET_JAVA}")
    if int(version[2]) < _OLDEST_JAVA:
        raise ConfigurationError(f"{found} is Java {version[1]}, too old for Kafka {_OLDEST_KAFKA}. {_GET_JAVA}")
    return Path(found).absolute()


def java_environment() -> dict[str, str]:
    # Options meant for the user's other Java programs could open a JMX or debugger port to the network.
    inherited = ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS")
    environment = {name: value for name, value in environment_without_secrets().items() if name not in inherited}
    if sys.platform == "linux":
        # Java decodes file names by the locale, and in the C locale it loses non-ASCII ones.
        environment["LC_ALL"] = "C.UTF-8"
    return environment


def find_jars(version: str = KAFKA_VERSION) -> Path:
    """The folder of Kafka's jars, which Maven fills the first time. KAFKA_HOME overrides `version`."""
    return _installed_jars(version) or _download_jars(version)


def version_for_new_data() -> str:
    """The one to open it with later, should KAFKA_HOME be unset by then."""
    return FORMER_KAFKA_VERSION if os.environ.get("KAFKA_HOME") else KAFKA_VERSION


def _installed_jars(version: str) -> Path | None:
    if home := os.environ.get("KAFKA_HOME"):
        libs = Path(home, "libs").absolute()
        major = _major_version(libs)
        if major is None or major < _OLDEST_KAFKA:
            problem = "has no libs/kafka_*.jar" if major is None else f"holds Kafka {major}, which is too old"
            raise ConfigurationError(f"KAFKA_HOME ({home}) {problem}. Unset it, or {_UNPACKED_KAFKA}.")
        return libs
    cache = _cache_folder(version)
    if not os.access(cache, os.F_OK):
        return None
    if _major_version(cache) is None:
        raise ConfigurationError(f"{cache} has lost Kafka's jars. Delete it, and they will be fetched again.")
    return cache


def _major_version(libs: Path) -> int | None:
    for jar in libs.glob("kafka_*.jar"):
        if name := re.fullmatch(r"kafka_[\d.]+-(\d+)\..*?(-ccs|-ce)?\.jar", jar.name):
            # Confluent numbers its builds four ahead: its 7 is Kafka 3.
            return int(name[1]) - (4 if name[2] else 0)
    return None


def _cache_folder(version: str) -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return base.absolute() / "rollbook" / f"kafka-{version}"


def _find_maven() -> Path:
    if found := shutil.which("mvn"):
        return Path(found).absolute()
    raise ConfigurationError(
        "A local Kafka broker needs Kafka's jars, and there is no mvn on PATH to fetch them. "
        f"Install Maven (Debian: apt install maven), or {_UNPACKED_KAFKA}."
    )


def _download_jars(version: str) -> Path:
    cache = _cache_folder(version)
    command = [str(_find_maven()), "--batch-mode", "--quiet", _COPY_JARS, "-DoutputDirectory=libs"]
    logger.info("Fetching Apache Kafka %s with Maven into %s (first time only)", version, cache)
    try:
        cache.parent.mkdir(parents=True, exist_ok=True)
        # Beside the cache, so that one rename publishes all of the jars or none.
        with tempfile.TemporaryDirectory(dir=cache.parent, prefix=".fetching-") as scratch:
            Path(scratch, "pom.xml").write_text(_POM.format(version=version))
            maven = subprocess.run(
                command,
                cwd=scratch,
                env=environment_without_secrets(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_MAVEN_TIMEOUT_S,
            )
            if maven.returncode != 0:
                lines = re.sub(r"\x1b\[[\d;]*m", "", maven.stdout + maven.stderr).strip().splitlines()
                cause = next((line for line in lines if "ERROR" in line), " ".join(lines[:3]))
                raise ConfigurationError(
                    f"Maven could not fetch Kafka {version}: {cause}\n"
                    f"Check the network and Maven's settings, or {_UNPACKED_KAFKA}."
                )
            Path(scratch, "libs").rename(cache)
    except (OSError, subprocess.TimeoutExpired) as error:
        # The rename also fails when another process has published the same jars first.
        if not os.access(cache, os.F_OK):
            raise ConfigurationError(f"Cannot fetch Kafka's jars into {cache}: {error}") from None
    return cache
