"""Context features of a block: its position relative to the page's main text, as estimated by block scores."""

import numpy as np
from numba import int64, njit, uint64

from corpusmill.corpus.extraction.blocks import DEPTH, ELEMENT, END_BLOCK, FIRST_BLOCK, PARENT
from corpusmill.corpus.extraction.features import CONTAINER_LEVELS, BlockStatistics
from corpusmill.corpus.extraction.topics import COMMENTS

_FEATURE_COUNT = 32 + 3 * CONTAINER_LEVELS


@njit(cache=True, error_model="numpy")
def append_context_features(
    elements: np.ndarray,
    blocks: np.ndarray,
    statistics: BlockStatistics,
    scores: np.ndarray,
    rows: np.ndarray,
    selected: np.ndarray,
) -> np.ndarray:
    """Returns the `rows` of the blocks `selected`, with columns for their context features.

    The mass of a block is its score times its length. Features are mostly fractions of the page's total mass, and
    densities (mass divided by length).
    """
    block_count, lengths = len(blocks), statistics.lengths
    cumulative_mass, cumulative_letters = np.zeros(block_count + 1), np.zeros(block_count + 1)
    group_mass, group_letters, direct_mass = np.zeros(block_count), np.zeros(block_count), np.zeros(len(elements))
    non_comment_mass, lead, lead_match = 0.0, 0, 0.0  # lead: the block most similar to the description
    body = top_group = 0  # the element with the most direct mass, and the group with the most mass
    for block in range(block_count):
        mass, group, container = (
            scores[block] * lengths[block],
            statistics.groups[block],
            statistics.containers[block, 0],
        )
        cumulative_mass[block + 1] = cumulative_mass[block] + mass
        cumulative_letters[block + 1] = cumulative_letters[block] + lengths[block]
        non_comment_mass += 0 if statistics.topics[block, COMMENTS] else mass
        match = statistics.description_overlap[block] ** 2 * min(lengths[block], 150) * scores[block]
        if match > 1.2 * lead_match:
            lead, lead_match = block, match
        group_mass[group] += mass
        group_letters[group] += lengths[block]
        direct_mass[container] += mass
        direct_mass[statistics.containers[block, 1]] += mass / 2
        top_group = group if group_mass[group] > group_mass[top_group] else top_group
    total_mass = cumulative_mass[block_count] + 1

    # The gain of a block range is its mass minus half its length. Find the range and the element of maximum gain.
    run_start = run_first = run_end = best_element = 0
    cumulative_gain = np.zeros(block_count + 1)
    for end in range(1, block_count + 1):
        cumulative_gain[end] = cumulative_mass[end] - cumulative_letters[end] / 2
        if cumulative_gain[end] - cumulative_gain[run_start] > cumulative_gain[run_end] - cumulative_gain[run_first]:
            run_first, run_end = run_start, end
        run_start = end if cumulative_gain[end] < cumulative_gain[run_start] else run_start
    best_gain = -np.inf
    core = 0  # the innermost element with most of the mass
    for element in range(len(elements)):
        gain = cumulative_gain[elements[element, END_BLOCK]] - cumulative_gain[elements[element, FIRST_BLOCK]]
        if gain > best_gain and elements[element, END_BLOCK] > elements[element, FIRST_BLOCK]:
            best_element, best_gain = element, gain
        body = element if direct_mass[element] > direct_mass[body] else body
        if (
            cumulative_mass[elements[element, END_BLOCK]] - cumulative_mass[elements[element, FIRST_BLOCK]]
            > 0.75 * total_mass
        ):
            core = element
    common_ancestors = np.zeros(len(elements), np.int64)  # of each element and `body`
    for element in range(1, len(elements)):
        contains_body = (
            elements[element, FIRST_BLOCK] <= elements[body, FIRST_BLOCK]
            and elements[body, END_BLOCK] <= elements[element, END_BLOCK]
        )
        common_ancestors[element] = element if contains_body else common_ancestors[elements[element, PARENT]]
    top_first, top_last = block_count, 0
    for block in range(block_count):
        if statistics.groups[block] == top_group:
            top_first, top_last = min(top_first, block), block

    features = np.empty((len(selected), rows.shape[1] + _FEATURE_COUNT), np.float32)
    for row_index, block in enumerate(selected):
        for column in range(rows.shape[1]):
            features[uint64(row_index), column] = rows[uint64(block), column]
        row, group, length = features[row_index, rows.shape[1] :], statistics.groups[block], lengths[block]
        mass, element, container = scores[block] * length, blocks[block, ELEMENT], statistics.containers[block, 0]
        row[0], row[1], row[2], row[3] = (
            scores[block],
            total_mass,
            mass / total_mass,
            cumulative_mass[block] / total_mass,
        )
        row[4], row[5] = (
            group_mass[group] / total_mass,
            (group_mass[group] - mass) / (group_letters[group] - length + 1),
        )
        row[6], row[7] = group_mass[top_group] / total_mass, direct_mass[container] / (direct_mass[body] + 1)
        row[8], row[9] = block - top_first, block - top_last
        row[10] = max(elements[core, FIRST_BLOCK] - block, block + 1 - elements[core, END_BLOCK], 0)
        row[11] = (
            cumulative_mass[elements[body, END_BLOCK]] - cumulative_mass[elements[body, FIRST_BLOCK]]
        ) / total_mass
        common_ancestor = common_ancestors[element]
        row[12], row[13] = (
            elements[body, DEPTH] - elements[common_ancestor, DEPTH],
            elements[element, DEPTH] - elements[common_ancestor, DEPTH],
        )
        row[14] = _compute_range_distance(block, int64(elements[body, FIRST_BLOCK]), int64(elements[body, END_BLOCK]))
        row[15] = (total_mass - cumulative_mass[block + 1]) / total_mass
        row[16], row[17] = non_comment_mass, cumulative_mass[block]
        row[18], row[19] = (
            (cumulative_mass[block] - cumulative_mass[lead]) / total_mass,
            statistics.groups[lead] == group,
        )
        row[20], row[21] = (
            _compute_range_distance(block, run_first, run_end),
            _compute_range_distance(
                block, int64(elements[best_element, FIRST_BLOCK]), int64(elements[best_element, END_BLOCK])
            ),
        )
        row[22], row[23] = (cumulative_mass[run_end] - cumulative_mass[run_first]) / total_mass, best_gain / total_mass
        index = 24
        for step in (-2, -1, 1, 2):
            row[index], index = scores[block + step] if 0 <= block + step < block_count else 0, index + 1
        for first, end in (
            (max(block - 6, 0), block),
            (block + 1, min(block + 7, block_count)),
            (int64(elements[container, FIRST_BLOCK]), block),
            (block + 1, int64(elements[container, END_BLOCK])),
        ):
            row[index] = (cumulative_mass[end] - cumulative_mass[first]) / (
                abs(cumulative_letters[end] - cumulative_letters[first]) + 1
            )
            index += 1
        for level in range(CONTAINER_LEVELS):
            container = statistics.containers[block, level]
            first, end = elements[container, FIRST_BLOCK], elements[container, END_BLOCK]
            container_mass = cumulative_mass[end] - cumulative_mass[first]
            row[index], row[index + 2] = container_mass / total_mass, direct_mass[container] / (container_mass + 1)
            row[index + 1] = (container_mass - mass) / (
                abs(cumulative_letters[end] - cumulative_letters[first] - length) + 1
            )
            index += 3
    return features


@njit(cache=True)
def _compute_range_distance(block: int, first: int, end: int) -> int:
    """Returns the signed distance from `block` to `range(first, end)`, which is 0 inside the range."""
    return min(block - first, 0) + max(block + 1 - end, 0)
