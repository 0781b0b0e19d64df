#![cfg_attr(fuzzing, no_main)]

waku_fuzz::target!(channel);
