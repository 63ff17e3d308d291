"""Run as a script: puts the certificates of a PEM file into a new home folder's NSS database.

That database is the one place from which Chromium on Linux takes further authorities, and NSS is
installed wherever Chromium is. NSS keeps its state for a whole process, hence the script.
"""

import ctypes
import re
import sys
from pathlib import Path

# In the notation of NSS: a trusted authority, or a trusted server's own certificate.
_TRUST = b"CP,,"


def _store(certificates: list[bytes], home: str) -> bool:
    folder = Path(home, ".pki", "nssdb")
    folder.mkdir(parents=True)
    nss = ctypes.CDLL("libsmime3.so")  # It brings in the rest of NSS.
    for name in ("PK11_GetInternalKeySlot", "CERT_DecodeCertFromPackage"):
        getattr(nss, name).restype = ctypes.POINTER(ctypes.c_char)
    trust = (ctypes.c_uint * 3)()
    if nss.NSS_InitReadWrite(f"sql:{folder}".encode()) or nss.CERT_DecodeTrustString(trust, _TRUST):
        return False
    slot = nss.PK11_GetInternalKeySlot()
    nss.PK11_InitPin(slot, None, b"")
    return all(
        (certificate := nss.CERT_DecodeCertFromPackage(pem, len(pem)))
        and not nss.PK11_ImportCert(slot, certificate, ctypes.c_ulong(0), b"%d" % number, 0)
        and not nss.CERT_ChangeCertTrust(None, certificate, trust)
        for number, pem in enumerate(certificates)
    )


if __name__ == "__main__":
    block = rb"(?s)-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----"
    sys.exit(not _store(re.findall(block, Path(sys.argv[1]).read_bytes()), sys.argv[2]))
