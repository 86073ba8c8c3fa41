"""The names of cameras and streams, and keeping their secrets out of all that is written."""

import os
import re

_HOST = r"(?:[\w-]+(?:\.[\w-]+)+|localhost|\[[\w:.%]+\])(?::[0-9]+)?(?:[/?#]|$)"
_NO_LOGIN = rf"/|{_HOST}|[\w-]+(?:[/?#]|$)|[\w-]+:[0-9]+[/?][^@]*=[^@]*@"
# People do not escape passwords, so one may hold @, / and ?. It ends where a host begins.
_LOGIN = re.compile(rf"(?s)^([^:]+:/+)(?!{_NO_LOGIN})(.*?(?=@{_HOST})|[^/]*:.*(?=@)|[^/]*(?=@))@")
_SECRET_WORDS = "auth credential key login pass pw secret session sig streamid token user usr"
_SECRET = re.compile(rf"(?is)((?:(?:{_SECRET_WORDS.replace(' ', '|')})[a-z-]*|\b[up])=)[^&]+")


def is_stream(source: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+]+://", source))


def is_pipeline(source: str) -> bool:
    """GStreamer's elements, joined by ``!``."""
    elements = re.match(r"\s*\w+src\w*\b.*!|\w+(\s+\S+=.*)?\s!\s", source, re.DOTALL)
    return bool(elements) and not os.path.exists(source)


def is_camera(source: str) -> bool:
    """A number that names no file, a Linux video device or a GStreamer pipeline."""
    number = bool(re.fullmatch(r"[0-9]{1,3}", source)) and not os.path.exists(source)
    return number or bool(re.fullmatch(r"/dev/video[0-9]+", source)) or is_pipeline(source)


def without_password(source: str) -> str:
    """An address as it may stand in results, messages and file names. It may be a mistyped one."""
    if is_pipeline(source):
        return f"{source.split('!')[0].split()[0]} ! ..."
    if not re.match(r"\s*['\"]?[A-Za-z][A-Za-z0-9+]+:/", source):
        return source
    return _SECRET.sub(r"\1***", _LOGIN.sub(r"\1", source))


def with_escaped_password(address: str) -> str:
    """The address as FFmpeg needs it."""

    def escaped(login: re.Match[str]) -> str:
        return login[1] + re.sub(r"[/?#@ ]", lambda c: f"%{ord(c[0]):02X}", login[2]) + "@"

    return _LOGIN.sub(escaped, address)
