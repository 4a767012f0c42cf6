name: linear
theta0: ${oc.select:env.theta0,null}  # the initial weights; null is zeros
action_input: false                   # true makes q(s, a), with a block of features for each action
