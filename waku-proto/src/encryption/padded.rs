//! What both ciphers encrypt: flags, length, the plaintext, padding and perhaps a signature.

use alloc::vec::Vec;

use bytes::Bytes;
use k256::ecdsa::{RecoveryId, Signature, VerifyingKey};
use rand_core::TryCryptoRng;

use super::{PrivateKey, PublicKey, fill};
use crate::cipher::{CipherError, Opened};
use crate::key::keccak;

/// The two bits of the flags byte that say how many bytes the length field has.
const WIDTH: u8 = 0b011;
/// The bit of the flags byte that says that a signature follows the padding.
const SIGNED: u8 = 0b100;
/// The whole, with any signature, is padded to a multiple of this many bytes.
const BLOCK: usize = 256;
const SIGNATURE_LEN: usize = 65;
/// The most that [`wrap`] adds: the flags, the longest length field, padding and a signature.
pub(super) const OVERHEAD: usize = 1 + WIDTH as usize + BLOCK + SIGNATURE_LEN;

pub(super) fn wrap(
    plaintext: &[u8],
    signer: Option<&PrivateKey>,
    rng: &mut impl TryCryptoRng,
) -> Result<Vec<u8>, CipherError> {
    let width = (1..=WIDTH).find(|width| plaintext.len() >> (8 * width) == 0);
    let width = width.ok_or(CipherError::TooLong(plaintext.len()))?;
    let flags = if signer.is_some() { width | SIGNED } else { width };
    let mut padded = [&[flags], &plaintext.len().to_le_bytes()[..width.into()], plaintext].concat();

    let padding_start = padded.len();
    let signature_len = if signer.is_some() { SIGNATURE_LEN } else { 0 };
    let padding_len = BLOCK - (padding_start + signature_len) % BLOCK;
    padded.resize(padding_start + padding_len, 0);
    fill(rng, &mut padded[padding_start..])?;
    if let Some(key) = signer {
        // The specification adds 27 to the recovery id, but js-waku and go-waku do not read that.
        let (signature, recovery) = key.0.sign_prehash_recoverable(&keccak(&padded));
        padded.extend(signature.to_bytes().into_iter().chain([recovery.to_byte()]));
    }
    Ok(padded)
}

pub(super) fn unwrap(padded: Bytes) -> Result<Opened, CipherError> {
    let bad = CipherError::Malformed;
    let flags = *padded.first().ok_or(bad("length"))?;
    let (body, signer) = match flags & SIGNED {
        0 => (&padded[..], None),
        _ => {
            let (body, signature) = padded.split_last_chunk().ok_or(bad("signature"))?;
            (body, Some(recover(body, signature).ok_or(bad("signature"))?.into()))
        }
    };
    let plaintext = plaintext(body, flags & WIDTH).ok_or(bad("length"))?;
    Ok(Opened::new(padded.slice_ref(plaintext), signer))
}

/// Cuts the plaintext out of `body`, whose little-endian length field has `width` bytes.
fn plaintext(body: &[u8], width: u8) -> Option<&[u8]> {
    if width == 0 {
        return None;
    }
    let after_flags = body.get(1..)?;
    let (length_field, rest) = after_flags.split_at_checked(width.into())?;
    let length = length_field.iter().rfold(0, |length, byte| length << 8 | usize::from(*byte));
    rest.get(..length)
}

/// Recovers the key that signed `body`. The signature is r, s and the recovery id `v`.
fn recover(body: &[u8], [signature @ .., v]: &[u8; SIGNATURE_LEN]) -> Option<PublicKey> {
    let is_odd = match v {
        0 | 27 => false,
        1 | 28 => true,
        _ => return None,
    };
    // k256 accepts only the lower of the two valid values of s, and not every signer picks it.
    // Negating s flips the parity in the recovery id.
    let signature = Signature::from_slice(signature).ok()?;
    let low = signature.normalize_s();
    let recovery = RecoveryId::new(is_odd ^ (low != signature), false);
    VerifyingKey::recover_from_prehash(&keccak(body), &low, recovery).ok().map(PublicKey)
}

#[cfg(test)]
mod tests {
    use getrandom::SysRng;

    use super::*;

    fn key() -> PrivateKey {
        PrivateKey::from_bytes(&[7; 32]).unwrap()
    }

    #[test]
    fn length_takes_the_fewest_bytes_and_padding_fills_a_block() {
        for (len, width) in [(0, 1), (189, 1), (254, 1), (255, 1), (256, 2), (65_536, 3)] {
            for signer in [None, Some(key())] {
                let plaintext = alloc::vec![1; len];
                let padded = wrap(&plaintext, signer.as_ref(), &mut SysRng).unwrap();
                assert_eq!((padded[0] & WIDTH, padded.len() % BLOCK), (width, 0));
                assert!(padded.len() <= len + OVERHEAD);
                let signer = signer.map(|key| key.public_key().into());
                assert_eq!(unwrap(padded.into()), Ok(Opened::new(plaintext, signer)));
            }
        }
        let huge = alloc::vec![0; 1 << 24];
        assert_eq!(wrap(&huge, None, &mut SysRng), Err(CipherError::TooLong(1 << 24)));
    }

    #[test]
    fn each_form_of_a_signature_names_the_same_signer() {
        let padded = wrap(b"hi", Some(&key()), &mut SysRng).unwrap();
        let (body, [low @ .., v]) = padded.split_last_chunk::<SIGNATURE_LEN>().unwrap();
        let (r, s) = Signature::from_slice(low).unwrap().split_scalars();
        let high = Signature::from_scalars(r, -s).unwrap().to_bytes();
        let signer = |rs: &[u8], v| unwrap([body, rs, &[v]].concat().into()).map(|it| it.signer);

        let expected = Ok(Some(key().public_key().into()));
        assert_eq!(signer(low, v + 27), expected);
        assert_eq!(signer(&high, v ^ 1), expected);
        assert_ne!(signer(low, v ^ 1), expected);
        assert_eq!(signer(low, 2), Err(CipherError::Malformed("signature")));
    }

    #[test]
    fn length_beyond_the_end_is_refused() {
        for padded in [&b""[..], b"\x00hi", b"\x02\x01", b"\x01\x03hi"] {
            assert_eq!(unwrap(padded.into()), Err(CipherError::Malformed("length")));
        }
    }
}
