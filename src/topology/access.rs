//! Who may do what, and how people sign in to the console.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use ssh_key::PublicKey;
use ssh_key::public::KeyData;

use super::Handler;
use super::faults::{Faults, child};
use crate::model::{Digest, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    View,
    ReadPayloads,
    Repair,
    Plan,
    Approve,
    Close,
    Erase,
    Stop,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OperatorSettings {
    /// What their commands give as `actor`.
    #[schemars(required)]
    name: Option<String>,
    /// Their SSH public key, like `ssh-ed25519 AAAA…`. One who only uses the console needs none.
    key: Option<String>,
    #[serde(default)]
    roles: Vec<Right>,
    /// The business owners that they may approve for, beside their own name.
    #[serde(default)]
    teams: Vec<String>,
    /// The SHA-256 of their token for the console, as `inquest token` prints it.
    token_sha256: Option<Digest>,
    /// This key is a console's. It signs for any operator, whose own roles apply.
    #[serde(default)]
    delegate: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConsoleSettings {
    /// An address and a port. The default is 127.0.0.1:9465. Any beyond loopback needs sign-in.
    pub listen: Option<String>,
    /// The host names that it is reached by, beside localhost.
    pub hosts: Vec<String>,
    /// The private key of a `delegate` operator, with no passphrase. It turns sign-in on.
    pub key_file: Option<String>,
    /// Signs people in by the token that an identity-aware proxy adds.
    pub jwt: Option<JwtSettings>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JwtSettings {
    /// What `iss` must be.
    #[schemars(required)]
    pub issuer: Option<String>,
    /// What `aud` must include.
    #[schemars(required)]
    pub audience: Option<String>,
    /// Where the issuer's JSON Web Key Set is: an https URL, or one on loopback.
    #[schemars(required)]
    pub keys_url: Option<String>,
    /// A PEM file of the certificate authorities to trust there, in place of the system's.
    pub ca_file: Option<String>,
    /// The header that has the token. The default is `authorization`.
    pub header: Option<String>,
    /// The claim that has the operator's name. The default is `email`.
    pub claim: Option<String>,
}

#[derive(Debug)]
pub struct Console {
    /// `None` for the default, which may be taken without harm.
    pub listen: Option<SocketAddr>,
    /// In lower case.
    pub hosts: Vec<String>,
    /// Read only by the role that needs it, so that a sidecar need not be given the key.
    pub key_file: Option<String>,
    pub jwt: Option<Jwt>,
}

#[derive(Debug)]
pub struct Jwt {
    pub issuer: String,
    pub audience: String,
    pub keys: Handler,
    pub header: http::HeaderName,
    pub claim: String,
}

#[derive(Debug)]
pub struct Person {
    pub name: Name,
    pub key: Option<PublicKey>,
    pub rights: Vec<Right>,
    teams: Vec<String>,
    pub token: Option<Digest>,
    pub is_delegate: bool,
}

/// With none listed, the control topic's ACL is the only authority.
#[derive(Debug, Default)]
pub struct Operators(Vec<Person>);

impl Operators {
    pub(super) fn compile(written: Option<Vec<OperatorSettings>>, faults: &mut Faults) -> Self {
        if written.as_ref().is_some_and(Vec::is_empty) && !faults.covers("operators") {
            faults.add("operators", "the list is empty, so nobody could act", "add an operator, or remove the line");
        }
        let mut operators = Self::default();
        for (index, it) in written.into_iter().flatten().enumerate() {
            let (setting, Some(name)) = (child("operators", index), it.name) else { continue };
            let mut refuse = |part, problem: &str, cure: &str| faults.add(&child(&setting, part), problem, cure);
            let is_plain = (1..=128).contains(&name.len())
                && name.trim() == name
                && !name.contains(|it: char| it.is_control() || it == ':');
            if !is_plain || operators.named(&name).is_some() {
                refuse("name", "this name is taken, or is not plain", "use up to 128 bytes, with no colon");
            }
            let key = it.key.and_then(|text| {
                let cure = "paste the one line of a .pub file, like `ssh-ed25519 AAAA…`";
                PublicKey::from_openssh(text.trim())
                    .map_err(|_| refuse("key", "this is not an SSH public key", cure))
                    .ok()
            });
            let has_token = |other: &Person| it.token_sha256.is_some() && other.token == it.token_sha256;
            if key.as_ref().is_some_and(|it| operators.with_key(it.key_data()).is_some())
                || operators.0.iter().any(has_token)
            {
                refuse(
                    "key",
                    "another operator has this key or token, so one could pass for two",
                    "give each their own",
                );
            }
            if it.delegate && !it.roles.is_empty() {
                refuse("roles", "a delegate acts only for others", "remove its roles");
            }
            let (rights, teams, token, is_delegate) = (it.roles, it.teams, it.token_sha256, it.delegate);
            operators.0.push(Person { name: name.into(), key, rights, teams, token, is_delegate });
        }
        operators
    }

    pub fn are_listed(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Person> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Person> {
        self.iter().find(|it| is_same(&it.name, name))
    }

    pub fn with_key(&self, key: &KeyData) -> Option<&Person> {
        self.iter().find(|it| it.key.as_ref().is_some_and(|it| it.key_data() == key))
    }

    /// Why `actor` may not do what takes `right`, if they may not.
    pub fn allow(&self, actor: &str, right: Right) -> Result<(), String> {
        match self.named(actor) {
            _ if !self.are_listed() => Ok(()),
            Some(person) if person.rights.contains(&right) => Ok(()),
            Some(person) => {
                Err(format!("{} lacks the role `{}`; ask someone who has it", person.name, crate::model::word(right)))
            }
            None => Err(format!("{actor} is not one of the topology's operators")),
        }
    }

    pub fn speaks_for(&self, actor: &str, owner: &str) -> bool {
        is_same(actor, owner) || self.named(actor).is_some_and(|it| it.teams.iter().any(|team| is_same(team, owner)))
    }
}

/// Names count in any letter case.
pub fn is_same(name: &str, other: &str) -> bool {
    name.to_lowercase() == other.to_lowercase()
}
