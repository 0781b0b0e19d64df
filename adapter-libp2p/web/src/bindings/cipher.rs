//! Ciphers cross the boundary both ways: ours go out to JavaScript, and any that JavaScript has
//! comes in for a channel.

use js_sys::Uint8Array;
use send_wrapper::SendWrapper;
use waku_adapter_libp2p::encryption::{Ecies, PrivateKey, Symmetric, SymmetricKey, SysRng};
use waku_adapter_libp2p::proto::cipher::{CipherError, KeyId, Opened, Sealed, Signer};
use waku_adapter_libp2p::{Bytes, Cipher};
use wasm_bindgen::prelude::*;

use super::error::{Result, invalid};
use super::fields::Field;
use super::object::Object;
use crate::describe;

/// One of the ciphers of version 1 payloads.
#[wasm_bindgen]
pub struct BuiltInCipher(Box<dyn Cipher>);

#[wasm_bindgen]
impl BuiltInCipher {
    pub fn symmetric(key: JsValue, options: JsValue) -> Result<Self> {
        let mut cipher = Symmetric::new(Field::new("key", key).parse()?, SysRng);
        for (name, field) in Field::new("options", options).fields()?.iter() {
            cipher = match name {
                "signWith" => cipher.sign(field.parse()?),
                _ => return Err(field.is_unknown()),
            };
        }
        Ok(Self(Box::new(cipher)))
    }

    pub fn ecies(options: JsValue) -> Result<Self> {
        let mut cipher = Ecies::new(SysRng);
        for (name, field) in Field::new("options", options).fields()?.iter() {
            cipher = match name {
                "encryptTo" => cipher.encrypt_to(field.parse()?),
                "decryptWith" => cipher.decrypt_with(field.parse()?),
                "signWith" => cipher.sign(field.parse()?),
                _ => return Err(field.is_unknown()),
            };
        }
        Ok(Self(Box::new(cipher)))
    }

    pub fn seal(&mut self, plaintext: JsValue) -> Result<JsValue> {
        let sealed = self.0.seal(Field::new("plaintext", plaintext).bytes()?).map_err(invalid)?;
        Ok(sealed_object(&sealed))
    }

    /// Gives `undefined` for a payload that does not decrypt.
    pub fn open(&mut self, sealed: JsValue) -> Result<JsValue> {
        let opened = self.0.open(&read_sealed(sealed)?).ok().map(|opened| {
            let object = Object::default().bytes("plaintext", &opened.plaintext);
            object.with("signer", opened.signer.map(|signer| Uint8Array::from(signer.as_bytes())))
        });
        Ok(opened.into())
    }

    #[wasm_bindgen(getter)]
    pub fn overhead(&self) -> usize {
        self.0.overhead()
    }

    #[wasm_bindgen(getter, js_name = keyId)]
    pub fn key_id(&self) -> Option<u64> {
        self.0.key_id().map(KeyId::to_bits)
    }
}

#[wasm_bindgen(js_name = generateSymmetricKey)]
pub fn generate_symmetric_key() -> Result<String> {
    Ok(SymmetricKey::generate(&mut SysRng).map_err(invalid)?.reveal().to_string())
}

#[wasm_bindgen(js_name = generatePrivateKey)]
pub fn generate_private_key() -> Result<String> {
    Ok(PrivateKey::generate(&mut SysRng).map_err(invalid)?.reveal().to_string())
}

#[wasm_bindgen(js_name = publicKeyOf)]
pub fn public_key_of(private_key: JsValue) -> Result<String> {
    Ok(Field::new("privateKey", private_key).parse::<PrivateKey>()?.public_key().to_string())
}

#[wasm_bindgen]
extern "C" {
    /// `Cipher` in `js/types.ts`.
    pub type JsCipher;

    #[wasm_bindgen(method, catch)]
    fn seal(this: &JsCipher, plaintext: Uint8Array) -> std::result::Result<JsValue, JsValue>;
    #[wasm_bindgen(method, catch)]
    fn open(this: &JsCipher, sealed: JsValue) -> std::result::Result<JsValue, JsValue>;
    #[wasm_bindgen(method, getter)]
    fn overhead(this: &JsCipher) -> JsValue;
    #[wasm_bindgen(method, getter, js_name = keyId)]
    fn key_id(this: &JsCipher) -> JsValue;
}

/// A JavaScript object that implements `Cipher`, in the form that a channel takes.
pub(super) struct ImportedCipher {
    object: SendWrapper<JsCipher>,
    overhead: usize,
    key_id: Option<KeyId>,
}

impl ImportedCipher {
    pub(super) fn new(object: JsCipher) -> Result<Self> {
        if !object.is_object() {
            return Err(invalid("cipher must be an object with seal, open and overhead"));
        }
        Ok(Self {
            overhead: Field::new("the cipher's overhead", object.overhead()).number()?,
            key_id: u64::try_from(object.key_id()).ok().map(KeyId::from_bits),
            object: SendWrapper::new(object),
        })
    }
}

impl Cipher for ImportedCipher {
    fn seal(&mut self, plaintext: Bytes) -> std::result::Result<Sealed, CipherError> {
        let sealed = self.object.seal(plaintext[..].into()).map_err(failed)?;
        read_sealed(sealed).map_err(failed)
    }

    fn open(&mut self, sealed: &Sealed) -> std::result::Result<Opened, CipherError> {
        match self.object.open(sealed_object(sealed)).map_err(failed)? {
            opened if opened.is_undefined() => Err(CipherError::Undecryptable),
            opened => read_opened(opened).map_err(failed),
        }
    }

    fn overhead(&self) -> usize {
        self.overhead
    }

    fn key_id(&self) -> Option<KeyId> {
        self.key_id
    }
}

fn failed(thrown: impl Into<JsValue>) -> CipherError {
    CipherError::Other(describe(&thrown.into()))
}

fn sealed_object(sealed: &Sealed) -> JsValue {
    Object::default().bytes("payload", &sealed.payload).with("version", sealed.version).into()
}

fn read_sealed(object: JsValue) -> Result<Sealed> {
    let mut fields = Field::new("a sealed payload", object).fields()?;
    Ok(Sealed::new(fields.require("payload")?.bytes()?, fields.require("version")?.number()?))
}

fn read_opened(object: JsValue) -> Result<Opened> {
    let mut fields = Field::new("an opened payload", object).fields()?;
    let signer = fields.take("signer").map(|signer| signer.bytes()).transpose()?;
    Ok(Opened::new(fields.require("plaintext")?.bytes()?, signer.map(|key| Signer::new(&key))))
}
