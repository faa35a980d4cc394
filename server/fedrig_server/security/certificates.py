"""Makes X.509 certificates, and reads whom one names."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

# A board has no clock battery, and may wake in any year. A certificate ends by being revoked, not by date.
_VALID_FROM, _VALID_UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Holder:
    """Identifies whom a certificate was issued to."""

    name: str
    role: str  # "authority", "server", "board" or "worker"
    fingerprint: str

    @classmethod
    def of(cls, certificate_pem: bytes) -> Self:
        """Reads a certificate without checking its signature. Raises ValueError unless it is fedrig's."""
        certificate = x509.load_pem_x509_certificate(certificate_pem)
        (name,) = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
        (role,) = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
        return cls(str(name.value), str(role.value), certificate.fingerprint(hashes.SHA256()).hex())


def certify(name: str, role: str, signer: tuple[bytes, bytes] | None) -> tuple[bytes, bytes]:
    """Returns a new certificate and key as PEM, signed by the pair `signer`, or else self-signed."""
    key = signing_key = ec.generate_private_key(ec.SECP256R1())
    unit = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, role)
    subject = issuer = x509.Name([unit, x509.NameAttribute(NameOID.COMMON_NAME, name)])
    if signer is not None:
        issuer = x509.load_pem_x509_certificate(signer[0]).subject
        if not isinstance(loaded := serialization.load_pem_private_key(signer[1], None), type(key)):
            raise ValueError("the key is of another kind")
        signing_key = loaded
    is_authority = signer is None
    usage = x509.KeyUsage(True, False, False, False, False, is_authority, is_authority, False, False)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(_VALID_FROM)
        .not_valid_after(_VALID_UNTIL)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signing_key.public_key()), False)
    )
    if role == "server":
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    if not is_authority:  # so that a stolen board cannot pose as the server
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if role == "server" else ExtendedKeyUsageOID.CLIENT_AUTH
        builder = builder.add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
    pem = serialization.Encoding.PEM
    return (
        builder.sign(signing_key, hashes.SHA256()).public_bytes(pem),
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )
