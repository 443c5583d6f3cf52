"""Makes a policy robust, by training it against a `pool` of opponents and under a smoothness `penalty`.

`defenses` lends those to a library's learner while it trains a policy, and `finetuning` uses them on a finished one.
"""
