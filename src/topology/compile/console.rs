//! The console, which may reach beyond loopback only with sign-in.

use super::Compiler;
use crate::topology::HandlerFormat;
use crate::topology::access::{Console, ConsoleSettings, Jwt, JwtSettings, Operators};
use crate::topology::settings::{Endpoint, Listener};

impl Compiler<'_> {
    pub(super) fn console(&mut self, written: ConsoleSettings, operators: &Operators) -> Console {
        let listen = self.listener("console.listen", Some(Listener { listen: written.listen }));
        let has_a_way_in = written.jwt.is_some() || operators.iter().any(|it| it.token.is_some());
        let has_delegate = operators.iter().any(|it| it.is_delegate && it.key.is_some());
        let objection = match written.key_file {
            _ if self.faults.covers("console") || self.faults.covers("operators") => None,
            Some(_) if !has_delegate => {
                Some(("no operator is its delegate", "list its public key in `operators`, with `delegate: true`"))
            }
            Some(_) if !has_a_way_in => {
                Some(("nobody could sign in", "give an operator a `token_sha256`, or set `console.jwt`"))
            }
            None if has_a_way_in => Some(("sign-in needs a key to sign commands with", "set `console.key_file`")),
            None if listen.is_some_and(|it| !it.ip().is_loopback()) || !written.hosts.is_empty() => Some((
                "without sign-in it is only for loopback",
                "listen on 127.0.0.1, or set up sign-in as docs/access.md says",
            )),
            _ => None,
        };
        objection.into_iter().for_each(|(problem, cure)| self.faults.add("console", problem, cure));
        Console {
            listen,
            hosts: written.hosts.iter().map(|it| it.to_lowercase()).collect(),
            key_file: written.key_file.map(|path| self.surroundings.locate_secret(&path)),
            jwt: written.jwt.and_then(|it| self.jwt(it)),
        }
    }

    fn jwt(&mut self, JwtSettings { issuer, audience, keys_url, ca_file, header, claim }: JwtSettings) -> Option<Jwt> {
        let endpoint = Endpoint { url: keys_url, timeout: None, headers: Default::default(), ca_file };
        let keys = self.endpoint("console.jwt", endpoint, HandlerFormat::Record)?;
        if !(keys.url.tls || keys.url.is_loopback()) {
            return self.refuse("console.jwt.keys_url", "whoever is on the way could swap the keys", "use https");
        }
        let Ok(header) = header.as_deref().unwrap_or("authorization").parse() else {
            return self.refuse(
                "console.jwt.header",
                "this is not a header's name",
                "write it like x-forwarded-access-token",
            );
        };
        Some(Jwt { issuer: issuer?, audience: audience?, keys, header, claim: claim.unwrap_or("email".into()) })
    }
}
