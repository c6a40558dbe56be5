//! The native encodings as objects that name and describe themselves.

use crate::base::error::Result;
use crate::compiler::Encoding;

/// A native encoding.
pub trait QuantumEncoder: Send + Sync {
    /// The encoding, to make a [`Plan`](crate::compiler::Plan) from.
    fn encoding(&self) -> Encoding;

    /// The name that the engine's methods take.
    fn name(&self) -> &'static str {
        self.encoding().name()
    }

    /// One sentence on what it does.
    fn description(&self) -> &'static str {
        self.encoding().description()
    }
}

impl QuantumEncoder for Encoding {
    fn encoding(&self) -> Encoding {
        self.clone()
    }
}

macro_rules! encoders {
    ($($encoder:ident => $encoding:ident),*) => {$(
        #[doc = concat!("[`Encoding::", stringify!($encoding), "`] as a [`QuantumEncoder`].")]
        #[derive(Debug, Clone, Copy, Default)]
        pub struct $encoder;

        impl QuantumEncoder for $encoder {
            fn encoding(&self) -> Encoding {
                Encoding::$encoding
            }
        }
    )*};
}

encoders!(AmplitudeEncoder => Amplitude, AngleEncoder => Angle, BasisEncoder => Basis, PhaseEncoder => Phase);

/// [`Encoding::Iqp`], the default, or [`Encoding::IqpZ`] as a [`QuantumEncoder`].
#[derive(Debug, Clone, Copy, Default)]
pub struct IqpEncoder {
    z_only: bool,
}

impl IqpEncoder {
    /// `iqp`, with a phase for each pair of qubits.
    pub fn full() -> Self {
        Self { z_only: false }
    }

    /// `iqp-z`, with none.
    pub fn z_only() -> Self {
        Self { z_only: true }
    }
}

impl QuantumEncoder for IqpEncoder {
    fn encoding(&self) -> Encoding {
        if self.z_only { Encoding::IqpZ } else { Encoding::Iqp }
    }
}

/// Finds a native encoding by its name, in any letter case.
pub fn get_encoder(name: &str) -> Result<Box<dyn QuantumEncoder>> {
    Ok(Box::new(name.parse::<Encoding>()?))
}
