use jianmu::StepError;

fn is_worth_retrying(error: &StepError) -> bool {
    matches!(error, StepError::Failed(error) if error.downcast_ref::<std::io::Error>().is_some())
}

pub fn main() {
    is_worth_retrying(&StepError::Failed("down".into()));
}
