//! A chain of functions, as the kernels take it.

use zendnnl_base::error::{invalid, within};
use zendnnl_base::{Algorithm, Result};

const MAX_STEPS: usize = 16;
/// The most operands that the steps take together.
pub const MAX_OPERANDS: usize = 4;

/// The header's `zendnnl_chain_step`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Step {
    /// The id of an [`Algorithm`].
    pub algorithm: u32,
    /// As oneDNN means it.
    pub alpha: f32,
    /// Likewise.
    pub beta: f32,
}

/// The header's `zendnnl_chain`. It is checked when it is run.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Chain {
    /// 0 for the precise tier, and 1 for the native one.
    pub accuracy: i32,
    /// The steps that count.
    pub step_count: u32,
    /// In their order.
    pub steps: [Step; MAX_STEPS],
}

impl Chain {
    /// Checks it, and that it takes so many operands.
    pub(crate) fn check(&self, operands: usize) -> Result<()> {
        if !matches!(self.accuracy, 0 | 1) {
            return Err(invalid(
                "accuracy",
                "ZENDNNL_ACCURACY_PRECISE or ZENDNNL_ACCURACY_NATIVE",
                self.accuracy,
            ));
        }
        let steps = self.steps.get(..self.step_count as usize);
        let steps = steps
            .ok_or_else(|| invalid("step_count", format_args!("at most {MAX_STEPS}"), self.step_count))?;
        let mut taken = 0;
        for (index, step) in steps.iter().enumerate() {
            let name = format_args!("step {index}");
            let algorithm = Algorithm::from_id(step.algorithm).map_err(|error| within(name, error))?;
            match algorithm.eltwise(step.alpha, step.beta) {
                Some(function) => function.check(name)?,
                None if algorithm == Algorithm::BinarySelect => taken += 2,
                None => taken += 1,
            }
        }
        if taken > MAX_OPERANDS {
            return Err(invalid(
                "chain",
                format_args!("steps that take at most {MAX_OPERANDS} operands"),
                taken,
            ));
        } else if taken != operands {
            return Err(invalid("operands", format_args!("the {taken} that the steps take"), operands));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use zendnnl_base::Algorithm::*;

    use super::*;

    fn refusal(algorithms: &[u32], operands: usize, edit: impl Fn(&mut Chain)) -> String {
        let mut chain = Chain { step_count: algorithms.len() as u32, ..Chain::default() };
        chain.steps.iter_mut().zip(algorithms).for_each(|(step, &id)| step.algorithm = id);
        edit(&mut chain);
        chain.check(operands).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn a_bad_chain_is_refused_with_its_cause() {
        let [relu, add, select, soft_relu] =
            [EltwiseRelu, BinaryAdd, BinarySelect, EltwiseSoftRelu].map(|id| id as u32);
        assert_eq!(refusal(&[relu, add, select], 3, |_| ()), "");
        for (message, cause) in [
            (refusal(&[relu, add, select], 2, |_| ()), "the 3 that the steps take, found 2"),
            (refusal(&[add; 5], 5, |_| ()), "at most 4 operands, found 5"),
            (refusal(&[relu, 7], 0, |_| ()), "algorithm of step 1"),
            (refusal(&[add, soft_relu], 1, |_| ()), "step 1: expected a finite alpha"),
            (refusal(&[], 0, |chain| chain.step_count = 17), "at most 16, found 17"),
            (refusal(&[], 0, |chain| chain.accuracy = 2), "invalid accuracy"),
        ] {
            assert!(message.contains(cause), "{message}");
        }
    }
}
