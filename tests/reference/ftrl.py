"""Algorithm 1 of McMahan et al. 2013, "Ad Click Prediction: a View from the Trenches"."""

import math
from collections import defaultdict

BIAS = "bias"


class Ftrl:
    def __init__(self, alpha, beta, l1, l2, negative_rate=1, half_life=0, **_):
        self.negative_rate, self.half_life = negative_rate, half_life
        self.alpha, self.beta, self.l1, self.l2 = alpha, beta, l1, l2
        self.clicks = self.trim = 0
        self.z, self.n = defaultdict(float), defaultdict(float)

    def weight(self, i):
        z = self.z[i]
        if abs(z) <= self.l1:
            return 0.0
        rate = (self.beta + math.sqrt(self.n[i])) / self.alpha + self.l2
        return -(z - math.copysign(self.l1, z)) / rate

    def step(self, x, y):
        """Predict for the sparse vector `x`, then learn its label. Returns the prediction."""
        p = 1 / (1 + math.exp(-self.logit(x)))
        self.update(x, p - y)
        return p

    def logit(self, x):
        return sum(x[i] * self.weight(i) for i in x)

    def update(self, x, error):
        w = {i: self.weight(i) for i in x}
        for i in x:
            g = error * x[i]
            n = self.next_n(i, g)
            sigma = (math.sqrt(n) - math.sqrt(self.n[i])) / self.alpha
            self.z[i] += g - sigma * w[i]
            self.n[i] = n

    def trimmed_rate(self, p, y, weight):
        """The rate that sampling allows for, once it has taken in this example."""
        if self.negative_rate < 1:
            self.clicks += weight * y
            self.trim = min(max(self.trim + 4 * weight * (y - p) / (3000 + self.clicks), -0.2), 0.2)
        return self.negative_rate * (1 + self.trim)

    def next_n(self, i, g):
        """The paper's `n + g * g`, unless it samples or forgets."""
        if i == BIAS:
            return self.n[i] + g * g * min(1 / self.negative_rate, 10)
        return self.n[i] * (2 ** (-1 / self.half_life) if self.half_life else 1) + g * g


def softmax_step(learners, x, reached, weight=1, *, is_learned=True):
    """With a learner for each outcome from 1; having none, 0, has the logit 0."""
    inputs = [emphasised(x, ftrl) for ftrl in learners]
    odds = [math.exp(ftrl.logit(own)) for ftrl, own in zip(learners, inputs, strict=True)]
    chances = [each / (1 + sum(odds)) for each in odds]
    rate = learners[0].trimmed_rate(sum(chances), reached > 0, weight)
    for index, ftrl in enumerate(learners if is_learned else ()):
        in_sample = odds[index] / (rate + sum(odds))
        ftrl.update(inputs[index], weight * (in_sample - (index + 1 == reached)))
    return chances


def emphasised(x, ftrl):
    """The values that `ftrl` is given for `x`: larger for new slots and for large weights."""
    return {
        i: value * (1 + 2 / (1 + math.sqrt(ftrl.n[i])) + 2 * min(abs(ftrl.weight(i)), 2))
        for i, value in x.items()
    }


def vectors(examples):
    """Each example as a sparse vector, scaled by the mean feature counts of the first thousand."""
    plain = crossed = 0
    for seen, example in enumerate(examples, 1):
        if seen <= 1000:
            plain += len(example.plain) + len(example.linear)
            crossed += len(example.crossed)
            mean_plain, mean_crossed = max(plain / seen, 1), crossed / seen
            c = 0.5 * math.sqrt(min(1, mean_plain / mean_crossed)) if crossed else 0.5
            s = 1 / math.sqrt(mean_plain + c * c * mean_crossed)
        yield {
            BIAS: 1.0,
            **dict.fromkeys(example.plain, s),
            **{slot: s * value for slot, value in example.linear},
            **dict.fromkeys(example.crossed, c * s),
        }
