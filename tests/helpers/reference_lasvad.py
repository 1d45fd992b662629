"""The paper's equations for one unpadded video, written with plain loops."""

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch.nn import functional


def cosine(a, b):
    return a @ b / (a.norm() * b.norm()).clamp_min(1e-12)


def windows(module, x):
    size, hop = module.window_steps, module.window_steps // 2
    outputs = [[] for _ in x]
    for start in range(-hop, len(x), hop):
        steps = [t for t in range(start, start + size) if 0 <= t < len(x)]
        hidden = module.narrow(x[steps]) + module.positions[[t - start for t in steps]]
        for layer in module.layers:
            hidden = layer(hidden[None])[0]
        for t, row in zip(steps, hidden, strict=True):
            outputs[t].append(row)
    return x + module.widen(torch.stack([torch.stack(rows).mean(dim=0) for rows in outputs]))


def graph(module, x):
    """Eq. 1."""
    adjacency = (x @ x.T) / torch.outer(x.norm(dim=1), x.norm(dim=1)) / module.temperature
    return x + functional.gelu(adjacency.softmax(dim=1) @ x @ module.weight.weight.T)


def change(x):
    rows = []
    for t in range(len(x)):
        gaps = [(x[t] - x[other]).abs() for other in (t - 1, t + 1) if 0 <= other < len(x)]
        rows.append(torch.stack(gaps or [x[t] * 0]).mean(dim=0))
    return (torch.stack(rows) + 1e-8).sqrt()


def smooth(logits, sigma):
    sigma = min(max(sigma, 1e-3), len(logits) / 20)
    rows = []
    for t in range(len(logits)):
        near = [s for s in range(len(logits)) if abs(s - t) < 4 * sigma]
        weights = np.array([np.exp(-(((s - t) / sigma) ** 2) / 2) for s in near])
        rows.append(sum(weight * logits[s] for weight, s in zip(weights / weights.sum(), near, strict=True)))
    return torch.stack(rows)


def intention(module, x, prior):
    """Eq. 10, and the logits of q_a."""

    def derivative(layer, values, first_defined):
        gaps = torch.stack(
            [(values[t] - values[t - 1]).abs() * (t >= first_defined) for t in range(len(values))]
        )
        gates = []
        for t in range(len(gaps)):
            taps = [
                layer.gate.weight[..., k] @ gaps[t + k - 1] for k in range(3) if 0 <= t + k - 1 < len(gaps)
            ]
            gates.append(torch.sigmoid(sum(taps) + layer.gate.bias))
        return torch.stack(gates) * gaps

    position = module.position(x)
    velocity = derivative(module.velocity, position[:, : module.third], 1)
    features = torch.cat([position, velocity, derivative(module.acceleration, velocity, 2)], dim=1)
    rows = []
    for feature, logits in zip(features, module.classifier(features) + prior, strict=True):
        prototype = module.prototypes[logits.argmax()]
        rows.append(logits * (cosine(feature, prototype) if prototype.any() else 1))
    return features, torch.stack(rows)


def text_logits(head, x):
    columns = []
    for c, (name, *sentences) in enumerate(head.texts):
        sentences = (
            [sentence for sentence in sentences if sentence.any()] if head.config.attributes else [name]
        )
        attributes = sum(sentences) / sum(sentences).norm()
        projected = head.text_projection(torch.cat([name, attributes]))
        if head.inputs.aligned and head.config.text_prior:
            texts, share = [s + projected for s in sentences], 1 / (len(head.texts) - 1) if c else 1
        else:
            texts, share = [projected + (attributes if head.inputs.aligned else 0)], 1
        each = [(x @ text / (x.norm(dim=1) * text.norm()) / head.temperature).exp() for text in texts]
        columns.append(torch.log(share * sum(each) / len(each)))
    return torch.stack(columns, dim=1)


def forward(head, features):
    config = head.config
    units = functional.normalize(features, dim=1)
    x = (head.embed or torch.clone)(head.standardiser(units))
    pace = x[:, :1] * 0
    if config.motion:
        moved = head.motion.standardiser(change(units)) * (len(x) > 1)
        x, pace = x + head.motion.linear(moved), moved.mean(dim=1, keepdim=True)
    x = graph(head.graph, windows(head.local, x))

    text = text_logits(head, head.standardiser.undo(x) if head.inputs.aligned else x)
    prior = text * 0
    if head.inputs.aligned and config.text_prior:
        prior = text = text + head.calibration(pace)

    sigma = config.smoothing_steps
    chances = smooth(prior, sigma).softmax(dim=1)[:, :1]
    s = (smooth(head.binary(x), sigma) + torch.log((1 - chances) / chances)).sigmoid()
    out = {"x": x, "q_b": torch.cat([1 - s, s], dim=1), "q_l": smooth(text, sigma).softmax(dim=1)}
    out["q_m"] = smooth(head.category(x) + prior, sigma).softmax(dim=1)
    if config.iam:
        out["x_int"], logits = intention(head.intention, x, prior)
        out["q_a"] = smooth(logits, sigma).softmax(dim=1)
    out["p_f"] = torch.stack([out[name] for name in ("q_m", "q_l", "q_a") if name in out]).mean(dim=0)
    out["anomaly"] = (1 - out["p_f"][:, 0] + out["q_b"][:, 1]) / 2
    return out


def bag_loss(scores, labels, hardest_normal):
    """Eq. 2 to 5."""
    k = max(len(scores) // 16, 1)
    loss = 0
    for c in labels.nonzero()[:, 0]:
        ranked = sorted(scores[:, c], reverse=not (c == 0 and hardest_normal))
        loss = loss - torch.log(sum(ranked[:k]) / k + 1e-7) / labels.sum()
    return loss


def contrast(features, classes, negatives, temperature):
    """Eq. 11."""
    losses = []
    classes = classes.tolist()
    for t, anchor in enumerate(features):
        logits = (features @ anchor / (features.norm(dim=1) * anchor.norm()) / temperature).unbind()
        others = [(logits[s], classes[s] == classes[t]) for s in range(len(features)) if s != t]
        same = [value for value, alike in others if alike]
        different = sorted((value for value, alike in others if not alike), reverse=True)[:negatives]
        if same and different:
            losses.append(-torch.log(min(same).exp() / (min(same).exp() + sum(v.exp() for v in different))))
    return sum(losses) / max(len(losses), 1)


def pseudo_labels(x, q_l, p_f, config):
    """Eq. 12 and 13, and section 3.3."""
    x = x - x.mean(dim=0) if config.acc_centred else x
    steps = range(len(x))
    similarity = np.array(
        [
            [
                float(cosine(x[i], x[j]) * (1 + config.rectification * torch.minimum(q_l[i], q_l[j]).max()))
                for j in steps
            ]
            for i in steps
        ]
    )
    if config.acc_quantile is None:
        linked = similarity > config.acc_threshold
    else:
        neighbours = [*sorted(np.diagonal(similarity, 1)), np.inf]
        linked = similarity >= neighbours[int(config.acc_quantile * (len(x) - 1))]
    count, component = connected_components(linked, directed=False)
    prototypes = [(x[component == c].mean(dim=0), p_f[component == c].mean(dim=0)) for c in range(count)]
    return torch.stack([max(prototypes, key=lambda p: cosine(step, p[0]))[1] for step in x]), count


def losses(head, features, labels):
    config, out = head.config, forward(head, features)
    hardest = config.normal_bag == "hardest"
    terms = {
        "binary": bag_loss(out["q_b"], torch.stack([labels[0], 1 - labels[0]]), hardest),
        "category": bag_loss(out["p_f"], labels, hardest),
        "consistency": (1 - out["p_f"][:, 0] - out["q_b"][:, 1]).abs().mean(),  # Eq. 8
    }
    total = terms["binary"] + terms["category"] + config.consistency_weight * terms["consistency"]
    if config.sparsity_weight:
        terms["sparsity"] = out["anomaly"].mean() * (0 if labels[0] else 1)
        total = total + config.sparsity_weight * terms["sparsity"]
    if config.acc == "components":
        g, terms["components_per_video"] = pseudo_labels(
            out["x"].detach(), out["q_l"].detach(), out["p_f"].detach(), config
        )
        terms["pseudo_label"] = (g - out["q_m"]).abs().sum() / len(g)  # Eq. 6
        total = total + config.pseudo_label_weight * terms["pseudo_label"]
    if config.iam:
        terms["contrast"] = contrast(
            out["x_int"], out["q_a"].argmax(dim=1), config.negatives, config.contrast_temperature
        )
        total = total + config.contrast_weight * terms["contrast"]
    return {"loss": total, **terms}


def updated_prototypes(head, videos):
    outs = [forward(head, features) for features in videos]
    beta, rows = head.config.prototype_momentum, []
    for c, prototype in enumerate(head.intention.prototypes):
        chosen = [
            f
            for out in outs
            for f, q in zip(out["x_int"], out["q_a"], strict=True)
            if q[c] > head.config.prototype_threshold
        ]
        centre = torch.stack(chosen).mean(dim=0) if chosen else prototype
        rows.append((1 - beta) * prototype + beta * centre if prototype.any() else centre)
    return torch.stack(rows)
