"""Settings that SINGA reads and ignores. So that its jobs give its results, netconf does too, and says so."""

import functools
import logging

from netconf.config.section import Section


def note_ignored(conf: Section, field: str) -> None:
    if getattr(conf, field) != conf.message.DESCRIPTOR.fields_by_name[field].default_value:
        _say_once(str(conf.error("has no effect here, as in SINGA", field)))


@functools.lru_cache(256)
def _say_once(text: str) -> None:
    logging.getLogger(__name__).info("%s", text)
