"""TLS for the listeners and for the connection to the PACS."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lunglens.errors import UsageError
from lunglens.server.settings import Settings


class _LateHandshake(ssl.SSLContext):
    """Shakes hands on first use. pynetdicom would do it in its one accepting thread, where a
    caller that stays silent keeps all others out."""

    def wrap_socket(self, sock: Any, *args: Any, **options: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


@contextmanager
def _naming_bad_files() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"--tls-cert, --tls-key and --tls-ca take PEM files that belong together: {error}"
        ) from error


def listening_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the DICOM listener's context. With an authority, callers need its certificate."""
    if not settings.tls_cert:
        return None
    context = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
    with _naming_bad_files():
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
        if settings.tls_ca:
            context.load_verify_locations(settings.tls_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    return context


def calling_context(settings: Settings) -> ssl.SSLContext | None:
    """Return the context for calling the PACS, whose certificate and name are checked."""
    if not settings.pacs_tls:
        return None
    with _naming_bad_files():
        context = ssl.create_default_context(cafile=settings.tls_ca)
        if settings.tls_cert:
            context.load_cert_chain(settings.tls_cert, settings.tls_key)
    return context
