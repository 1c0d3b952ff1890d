//! A private certificate authority, and the certificates that it issues.

use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{SslAcceptor, SslAcceptorBuilder, SslMethod};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};

use super::{Value, json};

/// A certificate with its key. One from [`Self::new`] can issue others.
pub struct Authority {
    pub certificate: X509,
    key: PKey<Private>,
}

impl Authority {
    pub fn new() -> Self {
        Self::make(&format!("authority {}", fastrand::u32(..)), None).unwrap()
    }

    /// Good for 127.0.0.1, as a server and as a client.
    pub fn issue(&self, name: &str) -> Self {
        Self::make(name, Some(self)).unwrap()
    }

    pub fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    pub fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }

    /// Its public key, as an issuer of tokens publishes it.
    pub fn key_set(&self) -> Value {
        let der = self.key.public_key_to_der().unwrap();
        let [x, y] = [64, 32].map(|back| BASE64_URL_SAFE_NO_PAD.encode(&der[der.len() - back..][..32]));
        json!({"keys": [{"kty": "EC", "crv": "P-256", "alg": "ES256", "use": "sig", "kid": "one", "x": x, "y": y}]})
    }

    pub fn token(&self, claims: &Value) -> String {
        let key = EncodingKey::from_ec_der(&self.key.private_key_to_pkcs8().unwrap());
        jsonwebtoken::encode(&Header { kid: Some("one".into()), ..Header::new(Algorithm::ES256) }, claims, &key)
            .unwrap()
    }

    pub fn acceptor(&self) -> SslAcceptorBuilder {
        let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls()).unwrap();
        acceptor.set_private_key(&self.key).and_then(|()| acceptor.set_certificate(&self.certificate)).unwrap();
        acceptor
    }

    fn make(name: &str, issuer: Option<&Self>) -> anyhow::Result<Self> {
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?)?;
        let (mut subject, mut new) = (X509Name::builder()?, X509::builder()?);
        subject.append_entry_by_text("CN", name)?;
        let subject = subject.build();
        new.set_version(2)?;
        new.set_serial_number(&*BigNum::from_u32(fastrand::u32(1..))?.to_asn1_integer()?)?;
        new.set_subject_name(&subject)?;
        new.set_issuer_name(issuer.map_or(&subject, |it| it.certificate.subject_name()))?;
        new.set_pubkey(&key)?;
        new.set_not_before(&*Asn1Time::from_unix(0)?)?;
        new.set_not_after(&*Asn1Time::days_from_now(1)?)?;
        let extension = match issuer {
            Some(_) => SubjectAlternativeName::new().ip("127.0.0.1").build(&new.x509v3_context(None, None))?,
            None => BasicConstraints::new().critical().ca().build()?,
        };
        new.append_extension(extension)?;
        new.sign(issuer.map_or(&key, |it| &it.key), MessageDigest::sha256())?;
        Ok(Self { certificate: new.build(), key })
    }
}
