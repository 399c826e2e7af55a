// Where a person is in a run's page. It outlasts a reload of the tab.

/**
 * @typedef {{ x: number, y: number, scale: number }} View
 * @typedef {{ chosen: string?, folded: string[]?, view: View? }} TreePlace Nodes are named by their paths.
 * @typedef {{ step?: number?, tree?: TreePlace }} Place
 */

/** @param {string} page @returns {Place} */
export function recall(page) {
  return JSON.parse(sessionStorage.getItem(`place ${location.pathname} ${page}`) ?? "{}");
}

/** @param {string} page @param {Place} place */
export function remember(page, place) {
  sessionStorage.setItem(`place ${location.pathname} ${page}`, JSON.stringify(place));
}
